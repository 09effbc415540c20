#pragma once

#include <functional>

#include "pt/unit.h"

namespace hwtrace::pt {

enum class KvmMode : std::uint8_t {
  system,      // host and guest share the host's unit
  host_guest,  // each has its own, and the host's is off while the guest runs
};

// The software unit of a CPU that runs a guest, together with the rules that its driver must keep.
// Tell current() what the CPU runs, while that unit is enabled, and this class of the rest.
//
// A transition has four steps: prepare_entry(), enter(), exit() and finish_exit(). The host runs
// code between them, so an interrupt or a snapshot can fall anywhere inside it.
class VmxUnit {
 public:
  struct Place {
    Address ip = 0;
    std::uint64_t cr3 = 0;
  };

  // System mode.
  explicit VmxUnit(Unit& shared) : mode_(KvmMode::system), host_(shared), guest_(shared) {}
  // Host/Guest mode.
  VmxUnit(Unit& host, Unit& guest) : mode_(KvmMode::host_guest), host_(host), guest_(guest) {}

  Unit& current() { return in_guest_ ? guest_ : host_; }

  // In all of these, `ip` is the instruction that the CPU runs next.
  void start_host(Address ip);
  void stop_host(Address ip);
  // For a buffer-full interrupt or a snapshot: `read` runs with the host's trace complete up to
  // `ip`, and at rest. Tracing goes on afterwards, unless a transition has turned it off.
  void pause_host(Address ip, const std::function<void()>& read);

  void prepare_entry(Address ip);
  // VMLAUNCH or VMRESUME has run. Throws if host tracing is on in Host/Guest mode, where a real
  // CPU fails the entry.
  void enter(std::uint64_t vmcs, const Place& guest);
  // The guest leaves before its instruction at `ip`.
  void exit(Address ip, const Place& host);
  void finish_exit(Address ip);

 private:
  void update_host(Address ip);

  KvmMode mode_;
  Unit& host_;
  Unit& guest_;
  bool host_wanted_ = false;
  bool host_paused_ = false;
  bool in_transition_ = false;
  bool in_guest_ = false;
};

}  // namespace hwtrace::pt
