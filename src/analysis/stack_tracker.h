#pragma once

#include <array>
#include <deque>
#include <unordered_map>

#include "analysis/gaps.h"
#include "analysis/held_steps.h"
#include "analysis/parking.h"

namespace hwtrace::analysis {

// Where a process came from.
struct Birth {
  std::int32_t parent_pid = -1;
  std::int32_t parent_tid = -1;
  Nanoseconds time = 0;
};
using Births = std::map<std::pair<std::int32_t, std::int32_t>, Birth>;  // by machine and pid

using ThreadKey = std::array<std::int32_t, 4>;
ThreadKey thread_key(const flow::Context& context);

// Follows the steps of all threads, and keeps a stack for each thread and coroutine.
// stack_tracker.cpp has the rules for branches, stack_switches.cpp those for coroutines, and
// stack_pauses.cpp those for events and the kernel.
class StackTracker {
 public:
  StackTracker(StackListener& listener, FunctionTable& functions, const Births& births,
               const Roots& foreseen);

  void feed(Steps steps);
  // Leaves all calls.
  void finish();
  // Between feeds: lets go of all sites that it and its listener were given.
  void keep_sites(SiteKeeper& keeper);

  // The roots that were missing. If there are any, a pass that foresees them gives fuller stacks.
  Roots take_grown_roots() { return std::move(world_.grown); }
  bool has_coroutines() const { return switches_ != 0; }
  void add_findings(Findings& findings) const;

 private:
  struct Runner {
    Thread thread;
    std::unique_ptr<Stack> stack;
    std::map<Nanoseconds, Stack> forks;  // its stack each time that it forked
    // Where no sideband tells of a guest, its code has the context of the thread that entered it.
    std::unique_ptr<Stack> other_side;
    bool is_in_guest = false;
    std::unique_ptr<Stack> scheduler;  // while a goroutine runs
    ParkedStacks::Ticket last_parked;
    bool has_run = false;  // in user code
    bool aborts_transaction = false;
  };

  enum class Choice : std::uint8_t { none, contradicted, resumed, undecided };

  Stack& stack() { return *runner_->stack; }

  std::size_t run(Steps steps);
  void unfold(const Forest& forest);

  // These give false if they must first see more steps, and are then called again.
  bool arrive(const Site& to);
  bool follow_return(const Site& to);
  bool follow_jump(const Site& to);
  bool follow_stack_load(const Site& to);
  bool leave_scheduler(const Site& to);
  bool resume(const Site& to);

  void depart(Stack& own, const Site& from);

  void follow_call(const Site& to);
  void follow_tail_call(const Site& to);
  bool return_past_frames(const Site& to);
  bool unwind_to_site(const Site& to, bool by_function);
  const Function& callee_of(const Site& to, const Site* importer);
  const Site* importer();
  void finish_entry(const Site& to);
  void lose_stack(const Site& to);

  bool is_below_root(const Site& to);
  bool is_running_thread(const flow::Context& context) const;
  Choice resume_parked(const Site& to, bool may_be_own);
  void start_coroutine(const Site& to);
  void switch_stack(std::unique_ptr<Stack> next);
  void enter_scheduler(const Site& to);
  Choice let_others_yield();
  void run_out_of_turn(const flow::Context& context, std::span<Step* const> steps);

  void on_aside(const Aside& aside);
  Runner& runner_of(const flow::Context& context);
  void on_context(const ContextChange& change);
  void on_event(const Event& event);
  void on_interrupt(const Event& event);
  void on_gap(const Event& gap);
  void change_side(Runner& runner, bool to_guest);
  void on_disabled();
  void leave_for_kernel(const Site& from);
  void return_from_kernel();
  bool pop_interruption();
  bool interrupt(const Site& to, const Pause& pause);
  bool ends_program(const Pause& pause, const Site& to);
  bool inherit_from_parent(const Site& to);

  StackWorld world_;
  const Births& births_;
  std::deque<Runner> runners_;
  std::map<ThreadKey, Runner*> by_thread_;
  std::unordered_map<const flow::Context*, Runner*> by_context_;
  Runner* runner_ = nullptr;
  ParkedStacks parked_;
  std::size_t kept_forks_ = 0;

  Steps ahead_;  // from the step at hand on
  HeldSteps held_;
  bool can_wait_ = true;
  bool is_overtaking_ = false;

  GapLedger gaps_;
  bool decoded_ = false;
  std::uint64_t switches_ = 0;
  std::uint64_t guesses_ = 0;
  std::uint64_t losses_ = 0;
  std::uint64_t overflows_ = 0;
};

}  // namespace hwtrace::analysis
