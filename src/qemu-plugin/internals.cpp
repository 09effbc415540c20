#include "qemu-plugin/internals.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <string_view>

#include "base/bytes.h"
#include "base/fail.h"

namespace hwtrace::plugin {
namespace {

struct CpuState;

// struct TCGCPUOps
struct CpuOperations {
  std::array<void*, 2> before;
  void (*restore_state)(CpuState*, const void* block, const void* data);
  void (*exec_enter)(CpuState*);
  void (*exec_exit)(CpuState*);
  void* debug_handler;
  void (*do_interrupt)(CpuState*);
  bool (*exec_interrupt)(CpuState*, int request);
  std::array<void*, 7> after;
};

// struct VMStateField and VMStateDescription, which give the offsets of registers by name.
struct SavedField {
  const char* name;
  const char* hint;
  std::size_t offset;
  std::array<std::uint64_t, 10> rest;
};

struct SavedState {
  std::array<std::uint64_t, 9> before;
  const SavedField* fields;
};

[[noreturn]] void fail_unexpected_qemu(std::string_view what) {
  fail("this QEMU has no {} where version 7.2 has it; use Debian 12's qemu-system-x86", what);
}

template <typename T>
T* qemu_symbol(const char* name) {
  void* address = ::dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) fail_unexpected_qemu(name);
  return reinterpret_cast<T*>(address);
}

std::size_t saved_offset(std::string_view name) {
  for (auto* field = qemu_symbol<SavedState>("vmstate_x86_cpu")->fields; field->name; ++field) {
    if (field->name == name) return field->offset;
  }
  fail_unexpected_qemu(name);
}

struct Qemu {
  CpuState* (*get_cpu)(int) = qemu_symbol<CpuState*(int)>("qemu_get_cpu");
  void** (*class_of)(CpuState*) = qemu_symbol<void**(CpuState*)>("object_get_class");
  Ticks (*ticks)() = qemu_symbol<Ticks()>("cpu_get_ticks");
  void (*access_physical)(std::uint64_t, void*, std::uint64_t, bool) =
      qemu_symbol<void(std::uint64_t, void*, std::uint64_t, bool)>("cpu_physical_memory_rw");
  std::uint64_t (*find_code)(Registers*, Address, void**) =
      qemu_symbol<std::uint64_t(Registers*, Address, void**)>("get_page_addr_code_hostp");
  std::uint64_t (*physical_page)(void*, Address) =
      qemu_symbol<std::uint64_t(void*, Address)>("cpu_get_phys_page_debug");
  std::size_t registers_offset = saved_offset("env.regs");
  std::size_t vmcb_offset = saved_offset("env.vm_vmcb") - registers_offset;

  Qemu() {
    if (saved_offset("env.hflags") != registers_offset + offsetof(Registers, hflags) ||
        saved_offset("env.cr[0]") != registers_offset + offsetof(Registers, control)) {
      fail_unexpected_qemu("register file");
    }
  }

  Registers* registers_of(CpuState* cpu) const {
    return reinterpret_cast<Registers*>(reinterpret_cast<char*>(cpu) + registers_offset);
  }
};

const Qemu& qemu() {
  static const Qemu symbols;
  return symbols;
}

// Grows at its head, so that running vCPUs can read it while another is plugged in.
struct HookedCpu {
  CpuState* cpu;
  Hooks* hooks;
  const HookedCpu* next;
};

std::atomic<const HookedCpu*> hooked_cpus;
CpuOperations original_operations;
Ticks clock_base = 0;
thread_local Hooks* current_hooks = nullptr;

// QEMU leaves these calls by longjmp, so none may own anything.

void hooked_exec_enter(CpuState* cpu) {
  original_operations.exec_enter(cpu);
  const HookedCpu* hooked = hooked_cpus;
  while (hooked->cpu != cpu) hooked = hooked->next;
  current_hooks = hooked->hooks;
  current_hooks->on_resume();
}

void hooked_exec_exit(CpuState* cpu) {
  current_hooks->on_pause();
  original_operations.exec_exit(cpu);
}

void hooked_restore_state(CpuState* cpu, const void* block, const void* data) {
  original_operations.restore_state(cpu, block, data);
  current_hooks->on_block_cut();
}

void hooked_do_interrupt(CpuState* cpu) {
  current_hooks->before_exception();
  original_operations.do_interrupt(cpu);
  current_hooks->after_exception();
}

bool hooked_exec_interrupt(CpuState* cpu, int request) {
  const Registers& registers = *qemu().registers_of(cpu);
  const Address ip = registers.ip();
  const std::uint64_t stack = registers.stack_pointer();
  current_hooks->before_interrupt();
  const bool handled = original_operations.exec_interrupt(cpu, request);
  if (registers.ip() != ip || registers.stack_pointer() != stack) current_hooks->after_interrupt();
  return handled;
}

// CPUClass::tcg_ops lies ten words after CPUClass::gdb_read_register.
CpuOperations*& operations_of(CpuState* cpu) {
  void** words = qemu().class_of(cpu);
  void** const limit = words + 48;
  void** landmark = std::find(words, limit, qemu_symbol<void>("x86_cpu_gdb_read_register"));
  if (landmark == limit) fail_unexpected_qemu("CPU class");
  return *reinterpret_cast<CpuOperations**>(landmark + 10);
}

void install_hooks(CpuState* cpu) {
  static CpuOperations hooked;
  CpuOperations*& operations = operations_of(cpu);
  if (operations == &hooked) return;
  if (operations->do_interrupt != qemu_symbol<void(CpuState*)>("x86_cpu_do_interrupt")) {
    fail_unexpected_qemu("interrupt handler");
  }
  hooked = original_operations = *operations;
  hooked.restore_state = hooked_restore_state;
  hooked.exec_enter = hooked_exec_enter;
  hooked.exec_exit = hooked_exec_exit;
  hooked.do_interrupt = hooked_do_interrupt;
  hooked.exec_interrupt = hooked_exec_interrupt;
  operations = &hooked;
}

}  // namespace

EmulatedCpu::EmulatedCpu(unsigned index, Hooks& hooks) {
  CpuState* cpu = qemu().get_cpu(static_cast<int>(index));
  registers_ = qemu().registers_of(cpu);
  hooked_cpus = new HookedCpu{cpu, &hooks, hooked_cpus};
  install_hooks(cpu);
}

std::uint64_t EmulatedCpu::vmcb_address() const {
  return load<std::uint64_t>(reinterpret_cast<const char*>(registers_) + qemu().vmcb_offset);
}

const std::uint8_t* EmulatedCpu::host_page(Address address) const {
  void* host = nullptr;
  qemu().find_code(registers_, address, &host);
  return static_cast<const std::uint8_t*>(host);
}

std::optional<std::uint64_t> EmulatedCpu::physical_address(Address address) const {
  void* cpu = reinterpret_cast<char*>(registers_) - qemu().registers_offset;
  const std::uint64_t offset = address & low_bits(12);
  const std::uint64_t page = qemu().physical_page(cpu, address - offset);
  return page != ~std::uint64_t{0} ? std::optional(page + offset) : std::nullopt;
}

Hooks* EmulatedCpu::running_here() { return current_hooks; }

Ticks guest_ticks() { return clock_base + qemu().ticks(); }

void set_clock_base(Ticks base) { clock_base = base; }

void read_physical(std::uint64_t address, void* to, std::size_t size) {
  qemu().access_physical(address, to, size, false);
}

}  // namespace hwtrace::plugin
