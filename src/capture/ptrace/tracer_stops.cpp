#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/fail.h"
#include "capture/clock.h"
#include "capture/ptrace/refusals.h"
#include "capture/ptrace/tracer.h"

namespace hwtrace::capture {
namespace {

// Each restart renews the call's timeout, so a steady stream of stops lets the error through.
bool hide_interruption(Thread& thread, Registers& registers) {
  constexpr unsigned most_restarts = 16;
  if (!registers.was_interrupted()) return false;
  const std::uint64_t call = thread.trace ? thread.trace->kernel_entries() : 0;
  if (std::exchange(thread.restarted_call, call) != call) thread.restarts = 0;
  if (++thread.restarts % (most_restarts + 1) == 0) return false;
  registers.restart_unless_handled();
  return true;
}

bool is_terminal_stop(int signal) {
  return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

}  // namespace

void Tracer::wait_once() {
  const auto timeout =
      std::chrono::ceil<std::chrono::milliseconds>(next_review_ - std::chrono::steady_clock::now());
  if (const auto report = waiter_->next(std::max(timeout, {}))) {
    handle(report->tid, report->status);
    end_holds();
  }
  const auto now = std::chrono::steady_clock::now();
  if (now >= next_review_) review();
  if (now >= next_name_review_) review_names();
  send_stop_requests();
}

void Tracer::send_stop_requests() {
  const std::lock_guard lock(requests_mutex_);
  for (const pid_t requested : std::exchange(stop_requests_, {})) {
    const auto found = threads_.find(requested);
    if (found != threads_.end() && found->second->in_runner()) found->second->tracee.interrupt();
  }
}

// It takes longer with many threads, and then happens less often.
void Tracer::review() {
  const auto start = std::chrono::steady_clock::now();
  std::chrono::milliseconds period = usual_review_period;
  for (const auto& [tid, thread] : threads_) {
    if (thread->pace == Runner::Pace::translated) period = translated_review_period();
    if (thread->in_runner() && thread->runner->wants_stop()) thread->tracee.interrupt();
  }
  const auto end = std::chrono::steady_clock::now();
  next_review_ = end + std::max<std::chrono::nanoseconds>(period, 10 * (end - start));
}

// What no stop reports.
void Tracer::review_names() {
  next_name_review_ = std::chrono::steady_clock::now() + usual_review_period;
  for (const auto& [tid, thread] : threads_) {
    if (recorder_.options().comm.empty() || !thread->in_runner()) continue;
    if (thread_name(thread->task.pid, tid) != thread->name) thread->tracee.interrupt();
  }
  // A parent that is killed while it forks never tells of its child.
  std::erase_if(early_stops_, [&](const auto& entry) {
    const auto field = [&](const char* name) {
      return std::atoi(status_field(entry.first, name).c_str());
    };
    const bool orphaned = !threads_.contains(field("Tgid")) && !threads_.contains(field("PPid"));
    if (orphaned) Tracee(entry.first).detach();
    return orphaned;
  });
}

void Tracer::handle(pid_t tid, int status) {
  if (!WIFSTOPPED(status)) return on_death(tid, status);
  try {
    if (ptrace_event_of(status) == PTRACE_EVENT_EXEC) return on_exec(tid);
    if (const auto found = threads_.find(tid); found != threads_.end()) {
      return on_stop(*found->second, status);
    }
    if (ptrace_event_of(status) == PTRACE_EVENT_EXIT) return Tracee(tid).run();
    early_stops_[tid] = status;
  } catch (const TraceeGone&) {
    // Its exit is reported next.
  }
}

void Tracer::on_stop(Thread& thread, int status) {
  switch (ptrace_event_of(status)) {
    case PTRACE_EVENT_CLONE:
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
      if (thread.process) on_clone(thread);
      // Just after an attach, a thread may be in a system call that was not stepped.
      if (thread.stepper.in_kernel()) return thread.tracee.run_to_syscall();
      thread.tracee.interrupt();
      return thread.tracee.run();
    case PTRACE_EVENT_EXIT:
      own_state(thread);
      on_exit(thread, static_cast<int>(thread.tracee.event_message()));
      return thread.tracee.run();
    case PTRACE_EVENT_STOP:
      return on_event_stop(thread, WSTOPSIG(status));
    default:
      if (WSTOPSIG(status) == syscall_stop) return on_syscall_stop(thread);
      return on_signal(thread, WSTOPSIG(status));
  }
}

void Tracer::on_syscall_stop(Thread& thread) {
  if (thread.pace == Runner::Pace::watched) {
    Registers registers = own_state(thread);
    registers.rax = registers.orig_rax;
    thread.stepper.adopt_syscall(registers.orig_rax);
    return begin_syscall(thread, registers, [&thread] { thread.tracee.run_to_syscall(); });
  }
  if (!thread.stepper.in_kernel()) {
    thread.stepper.entered_kernel(*thread.trace, thread.tracee.registers());
    if (thread.leaving) thread.tracee.interrupt();  // this stop has used up the last one
    return thread.tracee.run_to_syscall();
  }
  const std::uint64_t number = thread.stepper.syscall_number();
  Registers registers = own_state(thread);
  if (thread.trace) {
    if (number == SYS_prctl) update_name(thread);
    const std::lock_guard lock(thread.process->mutex);
    thread.process->code.after_syscall(number, registers);
  }
  if (thread.leaving && hide_interruption(thread, registers)) {
    thread.tracee.set_registers(registers);
  }
  proceed(thread, registers);
}

void Tracer::on_event_stop(Thread& thread, int signal) {
  const bool may_trap = thread.stepper.awaits_trap() || thread.coasts();
  if (may_trap && thread.tracee.has_tracer_trap_pending()) {
    thread.needs_stop = true;  // the trap is the tracer's, so it comes first
    return thread.tracee.run();
  }
  Registers registers = own_state(thread);
  const Address signal_stack = std::exchange(thread.signal_stack, 0);
  if (signal_stack != 0 && signal_stack != registers.rsp && thread.trace) {
    thread.trace->interrupt();  // a handler is next
  }
  if (signal == SIGTRAP) {
    if (thread.trace && !recorder_.options().comm.empty()) update_name(thread);
    if (hide_interruption(thread, registers)) thread.tracee.set_registers(registers);
    return proceed(thread, registers);
  }
  if (thread.leaving) return release(thread);
  thread.trace->interrupt();
  thread.tracee.stay_stopped();

  if (launched_ && thread.task.tid == target_ && is_terminal_stop(signal))
    recorder_.target_suspended(signal);
}

void Tracer::on_signal(Thread& thread, int signal) {
  const siginfo_t info = thread.tracee.signal_info();
  const bool trace_trap = signal == SIGTRAP && info.si_code == TRAP_TRACE;
  const bool stepped = trace_trap && thread.stepper.awaits_trap();
  const bool breakpoint = signal == SIGTRAP && info.si_code == TRAP_HWBKPT;
  const Address faulted_at =
      thread.pace == Runner::Pace::translated ? thread.tracee.registers().rip : no_address;
  const Registers registers = own_state(thread, stepped);
  if (stepped && !(registers.eflags & trap_flag)) {
    thread.needs_stop |= thread.stepper.loads_flags();
    return proceed(thread, registers);
  }
  // With alignment checks on, a Runner's own accesses fault. The program's will do so again.
  const bool misaligned = signal == SIGBUS && info.si_code == BUS_ADRALN;
  if (breakpoint && thread.runner) thread.runner->hit_breakpoint();
  if (breakpoint || (misaligned && faulted_at != no_address)) return proceed(thread, registers);
  if (trace_trap) release_process(thread, "it steps itself with the trap flag");

  thread.tracee.move_fault(faulted_at, registers.rip);
  thread.last_signal = signal;
  thread.signal_stack = registers.rsp;
  // The next stop comes once the kernel has set up the handler, or has ignored the signal.
  thread.tracee.interrupt();
  thread.tracee.run(signal);
}

// Makes the thread's registers the program's own, and completes its trace up to there.
Registers Tracer::own_state(Thread& thread, bool trapped) {
  Registers registers = thread.tracee.registers();
  if (thread.in_runner()) {
    const bool moves = !thread.coasts();
    thread.runner->leave(registers);
    thread.pace = Runner::Pace::outside;
    if (moves) thread.tracee.set_registers(registers);
  } else if (thread.trace) {
    thread.stepper.stopped(thread.tracee, *thread.process, *thread.trace, registers, trapped);
  }
  return registers;
}

void Tracer::proceed(Thread& thread, Registers registers) {
  if (std::exchange(thread.needs_stop, false)) {
    thread.tracee.interrupt();
    return thread.tracee.run();
  }
  if (!registers.runs_64_bit_code()) release_process(thread, "it runs 32-bit code");
  if (!thread.leaving && try_runner(thread, registers)) return;
  if (thread.leaving) return release(thread);
  const auto step = [&thread] { thread.stepper.resume(thread.tracee); };
  thread.stepper.prepare(*thread.process, *thread.trace, registers)
      ? begin_syscall(thread, registers, step)
      : step();
}

bool Tracer::try_runner(Thread& thread, Registers& registers) {
  try {
    if (!thread.runner) thread.runner = make_runner(thread);
    if (thread.runner) thread.pace = thread.runner->enter(registers);
  } catch (const Error& error) {
    release_process(thread, error.what());
    return false;
  }
  if (!thread.in_runner()) return false;
  send_stop_requests();  // the others must not run on into code that this one has mapped
  if (!thread.coasts()) {
    thread.tracee.set_registers(registers);
    next_review_ =
        std::min(next_review_, std::chrono::steady_clock::now() + translated_review_period());
  }
  thread.pace == Runner::Pace::watched ? thread.tracee.run_to_syscall() : thread.tracee.run();
  return true;
}

// Some system calls work only once a process has no tracer: the caller, or one that it would debug.
void Tracer::begin_syscall(Thread& thread, const Registers& registers,
                           const std::function<void()>& go_on) {
  std::string reason = why_syscall_needs_release(thread.task.tid, thread.process->code, registers);
  if (reason.empty() && thread.runner) reason = thread.runner->why_release(registers);
  const bool attaches = registers.rax == SYS_ptrace &&
                        (registers.rdi == PTRACE_ATTACH || registers.rdi == PTRACE_SEIZE);
  const auto debugged =
      attaches ? threads_.find(static_cast<pid_t>(registers.rsi)) : threads_.end();
  if (reason.empty() && debugged == threads_.end()) return go_on();

  const Thread& released = reason.empty() ? *debugged->second : thread;
  release_process(released, reason.empty() ? "another process debugs it" : reason);
  if (&released != &thread) released.tracee.interrupt();
  hold(thread, released.task.pid,
       [this, &thread, go_on] { thread.leaving ? release(thread) : go_on(); });
}

void Tracer::hold(Thread& thread, pid_t process, std::function<void()> then) {
  thread.held_for = process;
  thread.after_hold = std::move(then);
  held_.push_back(thread.task.tid);
}

void Tracer::end_holds() {
  for (const pid_t tid : std::exchange(held_, {})) {
    const auto found = threads_.find(tid);
    if (found == threads_.end() || found->second->exiting || !found->second->after_hold) continue;
    Thread& thread = *found->second;
    const bool waits = std::ranges::any_of(threads_, [&](const auto& entry) {
      const Thread& other = *entry.second;
      return other.task.pid == thread.held_for && !other.exiting && !other.after_hold;
    });
    try {
      waits ? held_.push_back(tid) : std::exchange(thread.after_hold, nullptr)();
    } catch (const TraceeGone&) {
      // Its exit is reported next.
    }
  }
}

}  // namespace hwtrace::capture
