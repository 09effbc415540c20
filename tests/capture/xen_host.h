#pragma once

#include <dlfcn.h>

#include <algorithm>

#include "capture/stand_in.h"
#include "capture/xen_library/xen_state.h"

namespace hwtrace::test {

// A folder with the stand-in libraries under Xen's names, and the hypervisor behind them.
class XenHost : public StandInUnit {
 public:
  explicit XenHost(std::size_t buffer_size) {
    const std::string library = build_dir() / "tests/capture/libxen_stand_in.so";
    for (const char* name : {"libxenctrl.so.4.17", "libxenforeignmemory.so.1"}) {
      std::filesystem::create_symlink(library, folder.path(name));
    }
    const auto shared = reinterpret_cast<XenState* (*)()>(
        dlsym(dlopen(library.c_str(), RTLD_NOW), "xen_stand_in_state"));
    state = new (shared()) XenState{.buffer_size = buffer_size};
    for (XenState::Vcpu& vcpu : state->vcpus) vcpu.buffer.fill(0x5a);  // a reset leaves old bytes
  }

  void run(std::int32_t, const std::string&, AddressRange) override {}
  std::uint64_t rtit_ctl() override { return state->vcpus[0].control; }

  void emit(Bytes packets) override {
    const std::lock_guard lock(*state);
    XenState::Vcpu& vcpu = state->vcpus[0];
    HardwareRing ring{std::span(vcpu.buffer).first(state->buffer_size), vcpu.written};
    if (vcpu.on) ring.write(packets);
    vcpu.written = ring.written;
  }

  bool is_tracing() const {
    const std::lock_guard lock(*state);
    return std::ranges::any_of(state->vcpus, &XenState::Vcpu::on);
  }
  bool is_released() override {
    return !is_tracing() && state->open_handles == 0 && state->mappings == 0;
  }

  std::vector<std::string> violations() override {
    return std::vector<std::string>(state->configured_while_on, "controls set while tracing");
  }

  Workspace folder;
  XenState* state = nullptr;
};

}  // namespace hwtrace::test
