// The entry points that QEMU calls.

#include <fcntl.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <thread>

#include "base/fail.h"
#include "hwtrace/export.h"
#include "qemu-plugin/plugin_api.h"
#include "qemu-plugin/vcpu.h"

namespace hwtrace::plugin {
namespace {

// Never destroyed: vCPUs can still run while QEMU exits.
Machine* machine = nullptr;
std::span<std::atomic<Vcpu*>> vcpus;

void complain(const std::exception& error) { std::fprintf(stderr, "hwtrace: %s\n", error.what()); }

void add_vcpu(qemu_plugin_id_t, unsigned index) try {
  vcpus[index] = new Vcpu(*machine, index);
} catch (const std::exception& error) {
  complain(error);
  std::_Exit(125);
}

Vcpu& vcpu_at(unsigned index) { return *vcpus[index].load(std::memory_order_relaxed); }

void run_block(unsigned index, void* block) { vcpu_at(index).enter(*static_cast<Block*>(block)); }

void run_plain_block(unsigned index, void* block) {
  vcpu_at(index).enter_plain(*static_cast<Block*>(block));
}

// QEMU runs such a block again for each element, which is a large part of all that a guest does.
void run_repeating_block(unsigned index, void* block) {
  if (!vcpu_at(index).is_running(*static_cast<Block*>(block))) run_block(index, block);
}

auto callback_for(const Block& block) {
  if (block.only_repeats) return run_repeating_block;
  return block.needs_attention ? run_block : run_plain_block;
}

void translate_block(qemu_plugin_id_t id, qemu_plugin_tb* translation) {
  const Vcpu& vcpu = *static_cast<Vcpu*>(EmulatedCpu::running_here());
  if (vcpu.finished()) {
    // The guest runs on at full speed, once QEMU has dropped the blocks that call us.
    static std::once_flag once;
    return std::call_once(once, qemu_plugin_reset, id, nullptr);
  }
  std::vector<std::uint8_t> code;
  std::vector<std::uint8_t> sizes(qemu_plugin_tb_n_insns(translation));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const qemu_plugin_insn* instruction = qemu_plugin_tb_get_insn(translation, i);
    const auto* bytes = static_cast<const std::uint8_t*>(qemu_plugin_insn_data(instruction));
    sizes[i] = static_cast<std::uint8_t>(qemu_plugin_insn_size(instruction));
    code.insert(code.end(), bytes, bytes + sizes[i]);
  }
  const Registers& registers = vcpu.cpu().registers();
  const Address start = qemu_plugin_tb_vaddr(translation);
  Block block = describe_block(code, std::move(sizes), start, registers.isa());
  block.code_base = registers.code_base();
  block.address_mask = registers.address_mask();
  const Block& kept = machine->code().add(std::move(block), code, start, vcpu.cpu());
  qemu_plugin_register_vcpu_tb_exec_cb(translation, callback_for(kept), 0,
                                       const_cast<Block*>(&kept));
}

void drop_blocks(qemu_plugin_id_t) { machine->code().drop_blocks(); }

// Most exits stop the vCPUs first, but a device can exit from a vCPU's thread while others run.
void finish_all(qemu_plugin_id_t, void*) {
  using namespace std::chrono_literals;
  machine->stop();
  const auto deadline = std::chrono::steady_clock::now() + 200ms;
  for (Vcpu* vcpu : vcpus) {
    if (vcpu == nullptr) continue;
    if (vcpu == EmulatedCpu::running_here()) vcpu->finish();
    while (!vcpu->finish_if_paused() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(1ms);
    }
  }
}

void install(qemu_plugin_id_t id, const qemu_info_t& info, std::span<char*> arguments) {
  if (!info.system_emulation || info.target_name != std::string_view("x86_64")) {
    fail("the qemu source needs qemu-system-x86_64, which also runs 16 and 32-bit guests");
  }
  const std::string_view argument = arguments.empty() ? "" : arguments[0];
  if (!argument.starts_with("fd=")) fail("use `hwtrace record --source qemu` to load this plugin");
  UniqueFd socket(std::stoi(std::string(argument.substr(3))));
  ::fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  machine = new Machine(std::move(socket));
  vcpus = {new std::atomic<Vcpu*>[info.max_vcpus](), static_cast<std::size_t>(info.max_vcpus)};
  qemu_plugin_register_vcpu_init_cb(id, add_vcpu);
  qemu_plugin_register_vcpu_tb_trans_cb(id, translate_block);
  qemu_plugin_register_flush_cb(id, drop_blocks);
  qemu_plugin_register_atexit_cb(id, finish_all, nullptr);
}

}  // namespace
}  // namespace hwtrace::plugin

extern "C" {

HWTRACE_API int qemu_plugin_version = 1;

HWTRACE_API int qemu_plugin_install(qemu_plugin_id_t id, const qemu_info_t* info, int argc,
                                    char** argv) try {
  hwtrace::plugin::install(id, *info, {argv, static_cast<std::size_t>(argc)});
  return 0;
} catch (const std::exception& error) {
  hwtrace::plugin::complain(error);
  return 1;
}
}
