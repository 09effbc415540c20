// A QEMU plugin that logs the number of each block that runs: the cheapest exact trace that
// qemu-user can give. The log stays in a ring, so unlike hwtrace it pays for no file.
// Debian ships no qemu-plugin.h.
#include <stdint.h>

typedef uint64_t qemu_plugin_id_t;
struct qemu_plugin_tb;
void qemu_plugin_register_vcpu_tb_trans_cb(qemu_plugin_id_t id,
                                           void (*callback)(qemu_plugin_id_t,
                                                            struct qemu_plugin_tb*));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb* block,
                                          void (*callback)(unsigned, void*), int flags, void* data);

int qemu_plugin_version = 1;
uint32_t ring[1 << 16];
static uint16_t position;
static uintptr_t blocks;

static void log_block(unsigned cpu, void* number) {
  (void)cpu;
  ring[position++] = (uintptr_t)number;
}

static void number_block(qemu_plugin_id_t id, struct qemu_plugin_tb* block) {
  (void)id;
  qemu_plugin_register_vcpu_tb_exec_cb(block, log_block, 0, (void*)blocks++);
}

int qemu_plugin_install(qemu_plugin_id_t id) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, number_block);
  return 0;
}
