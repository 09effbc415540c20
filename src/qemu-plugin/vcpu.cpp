#include "qemu-plugin/vcpu.h"

#include <thread>

namespace hwtrace::plugin {
namespace {

using capture::qemu::MessageKind;
using capture::qemu::Settings;

constexpr int blocks_between_stamps = 512;        // a few microseconds
constexpr Ticks ticks_between_reports = 5 << 20;  // a few milliseconds

bool is_direct(BranchKind kind) {
  return kind == BranchKind::conditional || kind == BranchKind::jump || kind == BranchKind::call;
}

bool is_far(BranchKind kind) { return kind >= BranchKind::syscall; }

bool changes_frame(BranchKind kind) { return kind >= BranchKind::call; }

}  // namespace

// Of a kind that follow_near_branch() leaves alone.
const Block Vcpu::no_block{.kind = BranchKind::far_jump};

Vcpu::Vcpu(Machine& machine, unsigned index)
    : machine_(machine),
      index_(static_cast<std::int32_t>(index)),
      cpu_(index, *this),
      registers_(cpu_.registers()),
      unit_(machine.settings().unit,
            [this](Bytes packets) { send(MessageKind::trace, last_stamp_, packets); }),
      thread_{machine.threads().add()} {
  machine_.code().attach(known_);
  machine_.listen(gate_, gate_version_);
  monitor_.set_wanted(machine_.settings().comm[0] == '\0');
  monitor_.on_snapshot = [this] { send(MessageKind::snapshot, guest_ticks()); };
  send(MessageKind::started, guest_ticks(), bytes_of(thread_));
}

void Vcpu::send(MessageKind kind, Ticks time, Bytes body) {
  if (!machine_.channel().send({kind, index_, time}, body)) machine_.stop();
}

// Control flow

void Vcpu::arrive(Address ip) {
  if (running_ != &no_block) return complete_block(ip);
  if (ip != position_ || state_changed()) jump_unseen(ip);
}

void Vcpu::stand_at(Address ip) {
  running_ = &no_block;
  position_ = ip;
  unfiltered_ = unit_.enabled() && !gate_.selects() && !machine_.settings().stamp_calls;
}

void Vcpu::complete_block(Address ip) {
  const Block& block = *running_;
  halting_ = block.halts;
  if (block.kind != BranchKind::none) return complete_branch(block, ip);
  if (ip != position_ + block.size) {
    cut_block(position_ + block.last);
    return arrive(ip);
  }
  pass_boundaries(block, block.size);
  // An idle loop may have no packet of its own, and would then seem not to have run at all.
  if (block.halts && ip == last_far_target_ && unit_.enabled()) unit_.psb(position_ + block.last);
  position_ = ip;
  if (update_state()) {
    // Below the kernel's half, the very next instruction is already in the new space.
    if (static_cast<std::int64_t>(ip) >= 0) stamp_exactly();
    if (unit_.enabled()) unit_.write_paging();
  }
  monitor_.reach(ip);
  stand_at(ip);
}

void Vcpu::complete_branch(const Block& block, Address ip) {
  const Address next = position_ + block.size;
  const Address target = (position_ + block.target) & block.address_mask;
  const bool reachable = !is_direct(block.kind) || ip == target ||
                         (block.kind == BranchKind::conditional && ip == next);
  cut_block(position_ + block.last);
  if (!is_far(block.kind) && state_changed()) return jump_unseen(ip);
  const Settings& settings = machine_.settings();
  if (block.kind == BranchKind::vm_entry || (is_far(block.kind) && settings.periodic_stamps) ||
      (settings.stamp_calls && changes_frame(block.kind))) {
    stamp();
  }
  if (is_far(block.kind)) last_far_target_ = ip;
  if (block.kind == BranchKind::far_return && thread_.tid > 0 && paging_.vmcb == 0) follow_exec();
  update_state();
  // In 16-bit code a branch wraps around in its segment, which the trace does not show.
  monitor_.branch(block.kind, next, reachable ? ip : target);
  stand_at(reachable ? ip : target);
  if (!reachable) jump_unseen(ip);
}

// The running block got as far as `ip`, which has not run.
void Vcpu::cut_block(Address ip) {
  pass_boundaries(*running_, ip - position_);
  if (ip != position_) monitor_.reach(ip);
  stand_at(ip);
}

void Vcpu::pass_boundaries(const Block& block, std::uint64_t end_offset) {
  if (!gate_.selects()) return;
  for (Address ip = position_;;) {
    const unsigned offset = block.instruction_from(gate_.next_boundary(ip) - position_);
    if (offset >= end_offset) return;
    ip = position_ + offset;
    monitor_.reach(ip);
  }
}

// The vCPU starts, or was reset or moved by a debugger.
void Vcpu::jump_unseen(Address ip) {
  if (position_ != no_address) monitor_.leave_before(position_);
  update_state();
  stamp();
  monitor_.reach(ip);
  stand_at(ip);
}

void Vcpu::on_block_cut() {
  if (running_ != &no_block && !finished_) cut_block(registers_.ip());
}

void Vcpu::before_exception() {
  interrupt_size_ = 0;
  if (running_ == &no_block || finished_) return;
  const Address ip = registers_.ip();
  const Block& block = *running_;
  // Past the block, it is the next one that cannot be fetched.
  if (ip - position_ >= block.size || state_changed()) return complete_block(ip);
  if (block.interrupts && ip == position_ + block.last) interrupt_size_ = block.sizes.back();
  cut_block(ip);
}

void Vcpu::after_exception() { deliver_event(); }

void Vcpu::before_interrupt() {
  interrupt_size_ = 0;
  if (!finished_ && position_ != no_address) arrive(registers_.ip());
}

void Vcpu::after_interrupt() { deliver_event(); }

void Vcpu::deliver_event() {
  if (finished_ || position_ == no_address) return;
  const Address handler = registers_.ip();
  const bool exits_guest = paging_.vmcb != 0 && !registers_.in_guest();
  if (exits_guest || machine_.settings().periodic_stamps) stamp();
  update_state();
  if (interrupt_size_ != 0 && !exits_guest) {
    monitor_.branch(BranchKind::syscall, position_ + interrupt_size_, handler);
  } else {
    monitor_.interrupt(position_, handler);
  }
  stand_at(handler);
}

// Mode, address space, code and thread

// Returns whether the paging has changed.
bool Vcpu::update_state() {
  if (!state_changed()) return false;
  const Paging paging{registers_.in_guest() ? cpu_.vmcb_address() : 0, registers_.cr3()};
  const bool moved = paging != paging_;
  if (moved) update_paging(paging);
  mode_bits_ = registers_.mode_bits();
  unit_.set_mode(registers_.isa());
  monitor_.set_kernel(registers_.in_kernel());
  return moved;
}

void Vcpu::update_paging(const Paging& paging) {
  spaces_ = machine_.spaces().enter(paging_, paging);
  paging_ = paging;
  if (std::exchange(told_spaces_[paging], spaces_) != spaces_) {
    const recording::SpaceBinding binding{stamp_unrounded(), paging.cr3,     paging.vmcb,
                                          spaces_.user,      spaces_.kernel, index_};
    send(MessageKind::address_space, binding.time, bytes_of(binding));
  }
  if (paging.vmcb != 0) unit_.set_vmcs(paging.vmcb);
  unit_.set_paging(paging.cr3, paging.vmcb != 0);
  monitor_.set_cr3(paging.cr3);
}

void Vcpu::record_page(Address address, CodePage& page) {
  if (!registers_.in_kernel()) machine_.spaces().ran_user_code(paging_, registers_);
  const Ticks since = machine_.code().record(index_, known_, address, space_of(address), page);
  if (since > last_stamp_) stamp_exactly();
}

void Vcpu::follow_stack_switch() {
  if (stack_switch_) {
    thread_ = {machine_.threads().switch_stack(thread_.number, stack_switch_->old_stack,
                                               registers_.stack_pointer())};
    identify_thread();
    send(MessageKind::thread_switch, stack_switch_->time, bytes_of(thread_));
    stack_switch_.reset();
    if (machine_.settings().comm[0] != '\0') monitor_.reach(position_);
    unfiltered_ = unfiltered_ && unit_.enabled();
  }
  if (running_->switches_stack && registers_.in_kernel() && !registers_.in_guest()) {
    stack_switch_ = {stamp_unrounded(), registers_.stack_pointer()};
    task_ = cpu_.physical_address(registers_.general[running_->task_register]);
    countdown_ = 0;
  }
}

void Vcpu::identify_thread() {
  if (task_) machine_.linux_tasks().identify(*task_, thread_);
  const std::string_view wanted = machine_.settings().comm.data();
  if (!wanted.empty()) monitor_.set_wanted(wanted == thread_.name.data());
}

// An exec renames its thread before it returns to user mode.
void Vcpu::follow_exec() {
  const auto old_name = thread_.name;
  identify_thread();
  if (thread_.name != old_name) send(MessageKind::thread_name, stamp(), bytes_of(thread_));
}

// Time

// A decoder takes up changed code at the first stamp after the change, wherever it then is. It
// lags behind the vCPU by all that ran since the last packet.
Ticks Vcpu::stamp() {
  const Ticks now = guest_ticks();
  if (machine_.code().last_change() > last_stamp_) return stamp_exactly();
  unit_.time(now);
  return last_stamp_ = now;
}

// For sideband to refer to. A TIP.PGE comes with the whole time, whatever the unit's settings.
Ticks Vcpu::stamp_unrounded() {
  const pt::UnitConfig& config = unit_.config();
  return (config.cyc ? config.cyc_threshold != 0 : config.mtc) ? stamp_exactly() : stamp();
}

Ticks Vcpu::stamp_exactly() {
  const bool enabled = unit_.enabled();
  if (enabled) unit_.disable_before(position_);
  unit_.time(last_stamp_ = guest_ticks());
  if (enabled) unit_.enable(position_);
  return last_stamp_;
}

void Vcpu::attend() {
  if (CodePage* page = running_->next_page) {
    const Address address = position_ + running_->size - 1;
    if (!known_.has(address, space_of(address), *page)) record_page(address, *page);
  }
  if (countdown_ <= 0) {
    countdown_ = blocks_between_stamps;
    const Ticks now = machine_.settings().periodic_stamps ? stamp() : guest_ticks();
    if (unit_.enabled()) unit_.reach(position_);
    if (now - last_report_ > ticks_between_reports) report(now);
    if (machine_.stopping()) return finish();
  }
  follow_stack_switch();
}

// The recorder

void Vcpu::report(Ticks now) {
  last_report_ = now;
  unit_.flush();
  machine_.listen(gate_, gate_version_);
  unfiltered_ = unfiltered_ && !gate_.selects();
}

void Vcpu::on_resume() {
  if (activity_.exchange(Activity::running) == Activity::closed) {
    while (!finished_) std::this_thread::yield();
  }
  if (machine_.stopping()) finish();
}

void Vcpu::on_pause() {
  if (!finished_ && position_ != no_address) {
    arrive(registers_.ip());
    if (std::exchange(halting_, false)) report(guest_ticks());
  }
  activity_ = Activity::paused;
}

bool Vcpu::finish_if_paused() {
  Activity paused = Activity::paused;
  if (activity_.compare_exchange_strong(paused, Activity::closed)) finish();
  return finished_;
}

void Vcpu::finish() {
  if (finished_) return;
  if (position_ != no_address) monitor_.leave_before(position_);
  unit_.flush();
  send(MessageKind::finished, guest_ticks());
  running_ = &no_block;
  unfiltered_ = false;
  finished_ = true;
}

}  // namespace hwtrace::plugin
