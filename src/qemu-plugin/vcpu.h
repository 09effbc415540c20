#pragma once

#include "pt/monitor.h"
#include "qemu-plugin/machine.h"

namespace hwtrace::plugin {

// Turns the blocks that one vCPU runs into trace. A block's outcome is known only when the next
// begins, or a hook shows the registers. So the vCPU is either in `running_`, which began at
// `position_`, or stands before the instruction at `position_`.
class Vcpu final : public Hooks {
 public:
  Vcpu(Machine& machine, unsigned index);

  const EmulatedCpu& cpu() const { return cpu_; }

  bool is_running(const Block& block) const { return running_ == &block; }

  // enter(), for a block that needs no attention. Most come after a conditional branch in their own
  // page. That case takes no register, no look-up and no branch that depends on the guest's.
  void enter_plain(const Block& block) {
    const std::uint64_t from_next = block.key ^ running_->next_key;
    const std::uint64_t from_target = block.key ^ running_->target_key;
    if (std::min(from_next, from_target) != 0 || !unfiltered_ || countdown_ <= 1) {
      return enter(block);
    }
    --countdown_;
    position_ += block.key - running_->key;
    running_ = &block;
    unit_.outcome(from_next != 0);
  }

  [[gnu::noinline]] void enter(const Block& block) {
    const Address ip = (registers_.eip + block.code_base) & block.address_mask;
    if (!unfiltered_ || !follow_near_branch(ip)) [[unlikely]] {
      if (finished_) return;
      arrive(ip);
    }
    running_ = &block;
    position_ = ip;
    if (!known_.has(ip, space_of(ip), *block.page)) [[unlikely]] {
      record_page(ip, *block.page);
    }
    if (--countdown_ <= 0 || block.needs_attention) [[unlikely]] {
      attend();
    }
  }

  // Ends the trace. From another thread, it does so only if the vCPU is paused, and says whether.
  void finish();
  bool finish_if_paused();
  bool finished() const { return finished_; }

  void on_resume() override;
  void on_pause() override;
  void on_block_cut() override;
  void before_exception() override;
  void after_exception() override;
  void before_interrupt() override;
  void after_interrupt() override;

 private:
  // Tells the unit how the running block ended, unless that is more than a near branch to `ip`.
  [[gnu::always_inline]] bool follow_near_branch(Address ip) {
    const Block& block = *running_;
    const std::int64_t distance = static_cast<std::int64_t>(ip - position_);
    switch (block.kind) {
      case BranchKind::conditional:
        if (distance != block.size && distance != block.target) return false;
        unit_.outcome(distance != block.size);
        return true;
      case BranchKind::jump:
        return distance == block.target;
      case BranchKind::call:
        if (distance != block.target) return false;
        unit_.call(position_ + block.size);
        return true;
      case BranchKind::indirect_call:
        unit_.call(position_ + block.size);
        [[fallthrough]];
      case BranchKind::indirect_jump:
        unit_.indirect(ip);
        return true;
      case BranchKind::ret:
        unit_.ret(ip);
        return true;
      case BranchKind::none:
        // A REP instruction runs again as a block of its own.
        return (distance == block.size || distance == block.last) && !state_changed();
      default:
        return false;
    }
  }

  std::uint32_t space_of(Address address) const {
    return static_cast<std::int64_t>(address) < 0 ? spaces_.kernel : spaces_.user;
  }
  bool state_changed() const {
    return registers_.mode_bits() != mode_bits_ || registers_.cr3() != paging_.cr3;
  }

  void arrive(Address ip);
  void complete_block(Address ip);
  void complete_branch(const Block& block, Address ip);
  void cut_block(Address ip);
  void pass_boundaries(const Block& block, std::uint64_t end_offset);
  void jump_unseen(Address ip);
  void deliver_event();
  void stand_at(Address ip);

  bool update_state();
  void update_paging(const Paging& paging);
  void record_page(Address address, CodePage& page);
  void attend();
  void follow_stack_switch();
  void identify_thread();
  void follow_exec();
  void report(Ticks now);
  Ticks stamp();
  Ticks stamp_unrounded();
  Ticks stamp_exactly();
  void send(capture::qemu::MessageKind kind, Ticks time, Bytes body = {});

  static const Block no_block;
  enum class Activity : std::uint8_t { paused, running, closed };

  Machine& machine_;
  std::int32_t index_;
  EmulatedCpu cpu_;
  const Registers& registers_;

  const Block* running_ = &no_block;
  Address position_ = no_address;
  int countdown_ = 0;
  bool unfiltered_ = false;  // near branches can go straight to the unit
  std::atomic<bool> finished_ = false;
  SpaceNumbers spaces_;
  std::uint32_t mode_bits_ = 0;
  Paging paging_{.cr3 = no_address};
  pt::Unit unit_;

  pt::Gate gate_;
  unsigned gate_version_ = 0;
  pt::Monitor monitor_{unit_, gate_};
  std::map<Paging, SpaceNumbers> told_spaces_;
  Address last_far_target_ = no_address;
  Ticks last_stamp_ = 0;
  Ticks last_report_ = 0;
  std::uint8_t interrupt_size_ = 0;  // of the INT n at `position_` that is being delivered
  bool halting_ = false;

  struct StackSwitch {
    Ticks time = 0;
    std::uint64_t old_stack = 0;
  };
  std::optional<StackSwitch> stack_switch_;
  capture::qemu::ThreadIdentity thread_;
  std::optional<std::uint64_t> task_;  // where the guest's kernel keeps it
  std::atomic<Activity> activity_ = Activity::paused;
  KnownPages known_;
};

}  // namespace hwtrace::plugin
