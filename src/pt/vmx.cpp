#include "pt/vmx.h"

#include "base/fail.h"

namespace hwtrace::pt {

// The one place that turns host tracing on, so that no path can do it inside a transition.
void VmxUnit::update_host(Address ip) {
  const bool held_off = mode_ == KvmMode::host_guest && in_transition_;
  if (host_wanted_ && !host_paused_ && !held_off) {
    host_.enable(ip);
  } else {
    host_.disable_before(ip);
  }
}

void VmxUnit::start_host(Address ip) {
  host_wanted_ = true;
  update_host(ip);
}

void VmxUnit::stop_host(Address ip) {
  host_wanted_ = false;
  update_host(ip);
  host_.flush();
}

void VmxUnit::pause_host(Address ip, const std::function<void()>& read) {
  // The interrupt is not maskable, so it can also fall inside a snapshot.
  const bool was_paused = std::exchange(host_paused_, true);
  update_host(ip);
  host_.flush();
  read();
  host_paused_ = was_paused;
  update_host(ip);
}

void VmxUnit::prepare_entry(Address ip) {
  in_transition_ = true;
  update_host(ip);
}

void VmxUnit::enter(std::uint64_t vmcs, const Place& guest) {
  if (mode_ == KvmMode::host_guest && host_.enabled()) {
    fail("VM entry fails: it loads the guest's trace settings while the host is still tracing");
  }
  in_guest_ = true;
  if (mode_ == KvmMode::system) {
    host_.set_vmcs(vmcs);
    host_.set_paging(guest.cr3, true);
    if (host_.enabled()) host_.far_transfer(guest.ip);
    return;
  }
  // The guest's trace does not reveal that it is a guest's.
  guest_.set_paging(guest.cr3, false);
  guest_.enable(guest.ip);
}

void VmxUnit::exit(Address ip, const Place& host) {
  in_guest_ = false;
  if (mode_ == KvmMode::host_guest) return guest_.disable_before(ip);
  host_.set_paging(host.cr3, false);
  if (host_.enabled()) host_.interrupt(ip, host.ip);
}

void VmxUnit::finish_exit(Address ip) {
  in_transition_ = false;
  update_host(ip);
}

}  // namespace hwtrace::pt
