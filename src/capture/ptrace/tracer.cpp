#include "capture/ptrace/tracer.h"

#include <linux/sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/fail.h"
#include "capture/clock.h"
#include "capture/controls.h"
#include "capture/ptrace/guardian_link.h"
#include "capture/ptrace/refusals.h"
#include "capture/ptrace/start.h"
#include "capture/ptrace/waker.h"

namespace hwtrace::capture {

Capabilities tracer_capabilities() {
  return {.command = true,
          .pid = true,
          .comm = true,
          .cycles = true,
          .periods = true,
          .no_return_compression = true,
          .no_branches = true,
          .filter = true,
          .stop_in = true,
          .start_stop = true,
          .snapshot_at = true,
          .slower_than = true};
}

Tracer::Tracer(Recorder& recorder, std::string slowdown)
    : recorder_(recorder), slowdown_(std::move(slowdown)) {}

Tracer::~Tracer() { release_all(); }

pt::UnitConfig Tracer::unit_config() const { return recorder_.controls().unit_config(); }

void Tracer::start() {
  waiter_ = std::make_unique<GuardianLink>(rescue());
  try {
    if (const auto pid = recorder_.options().pid) return attach(*pid);
    launch();
  } catch (const TraceeGone&) {
    // Its exit is reported next.
  }
}

void Tracer::launch() {
  target_ = start_traced(recorder_.options().command).tid();
  try {
    begin_recording();
  } catch (...) {
    kill_and_reap(target_);  // it has not run an instruction
    throw;
  }
  launched_ = true;
  recorder_.launched(target_);
  add_thread({.pid = target_, .tid = target_}, nullptr);
  on_exec(target_);
}

void Tracer::attach(pid_t pid) {
  target_ = std::atoi(status_field(pid, "Tgid").c_str());
  check_attach(target_);
  const std::vector<pid_t> tids = seize_target();
  // From here on the destructor lets them go.
  for (const pid_t tid : tids) threads_[tid] = std::make_unique<Thread>(target_, tid);
  begin_recording();
  const auto process = std::make_shared<Process>(recorder_, tids.front());
  for (const pid_t tid : tids) update_name(add_thread({.pid = target_, .tid = tid}, process));
  process->code.refresh();
  // What the target runs once the session has started must be in the trace.
  for (const pid_t tid : tids) Tracee(tid).interrupt_at_once();
}

// Yama may let this process attach to its own descendants, but not the guardian.
std::vector<pid_t> Tracer::seize_target() {
  try {
    return seize_process(target_);
  } catch (const Error&) {
    waiter_.reset();
    waiter_ = std::make_unique<Waker>();
    return seize_process(target_);
  }
}

void Tracer::follow_copy(pid_t pid) {
  target_ = pid;
  launched_ = true;
  target_ended_ = stopping_ = false;
  if (!copied_) {
    waiter_ = std::make_unique<Waker>();
    begin_recording();
    copied_ = std::make_shared<Process>(recorder_, pid);
  }
  Thread& thread = add_thread({.pid = pid, .tid = pid}, copied_);
  copied_->code.start_again();
  proceed(thread, thread.tracee.registers());
}

void Tracer::prepare_copies(Injector& original) { share_with(*copied_, original); }

void Tracer::begin_recording() {
  recorder_.begin(recorder_.controls().unit_format());
  recorder_.add({recorder_.now(),
                 {.pid = target_, .tid = target_},
                 sideband::Note{.kind = sideband::NoteKind::slowed, .text = slowdown_}});
}

bool Tracer::poll(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const auto goes_on = [this] { return !target_ended_ && (launched_ || !threads_.empty()); };
  while (goes_on() && std::chrono::steady_clock::now() < deadline) wait_once();
  return goes_on();
}

void Tracer::flush() {
  for (const auto& [tid, thread] : threads_) {
    if (thread->in_runner()) {
      thread->runner->flush();
    } else if (thread->trace) {
      thread->trace->unit().flush();
    }
  }
}

void Tracer::stop() {
  stopping_ = true;
  for (const auto& [tid, thread] : threads_) {
    thread->leaving = true;
    thread->tracee.interrupt();
  }
  // A leader that has exited is reported only after all its threads, which may run on for long.
  const auto is_waited_for = [](const auto& entry) {
    const Thread& thread = *entry.second;
    return thread.task.tid != thread.task.pid || !thread.exiting;
  };
  while (std::ranges::any_of(threads_, is_waited_for)) wait_once();
  for (const auto& [tid, status] : early_stops_) Tracee(tid).detach();
  early_stops_.clear();
  threads_.clear();
}

void Tracer::release_all() noexcept {
  try {
    if (!threads_.empty()) stop();
  } catch (const std::exception&) {
    threads_.clear();  // the guardian releases them
  }
}

void Tracer::request_stop_of(pid_t tid) {
  {
    const std::lock_guard lock(requests_mutex_);
    stop_requests_.push_back(tid);
  }
  waiter_->wake();
}

Thread& Tracer::add_thread(const sideband::Task& task, std::shared_ptr<Process> process) {
  Thread& thread = *(threads_[task.tid] = std::make_unique<Thread>(task.pid, task.tid));
  thread.trace = std::make_unique<ThreadTrace>(recorder_, task, unit_config());
  thread.leaving = stopping_;
  join(thread, std::move(process));
  return thread;
}

// Moves the thread to another address space, or to none.
void Tracer::join(Thread& thread, std::shared_ptr<Process> process) {
  thread.runner.reset();
  if (thread.process) {
    const std::lock_guard lock(thread.process->mutex);
    thread.process->code.remove_thread(thread.task.tid);
  }
  thread.process = std::move(process);
  if (!thread.process) return;
  thread.trace->forget_process();
  const std::lock_guard lock(thread.process->mutex);
  thread.process->code.add_thread(thread.task);
}

void Tracer::update_name(Thread& thread, bool exec) {
  std::string name = thread_name(thread.task.pid, thread.task.tid);
  if (!exec && (name.empty() || name == thread.name)) return;
  thread.name = name;
  thread.trace->set_wanted(recorder_.controls().wants(name));
  recorder_.add({recorder_.now(), thread.task, sideband::Name{std::move(name), exec}});
}

void Tracer::on_clone(Thread& parent) {
  const auto tid = static_cast<pid_t>(parent.tracee.event_message());
  const std::uint64_t flags = parent.tracee.clone_flags();
  const sideband::Task task{.pid = flags & CLONE_THREAD ? parent.task.pid : tid, .tid = tid};
  std::shared_ptr<Process> process = parent.process;
  {
    const std::lock_guard lock(parent.process->mutex);
    if (!(flags & CLONE_VM)) process = std::make_shared<Process>(parent.process->code, tid);
    recorder_.add({recorder_.now(), task, sideband::Fork{parent.task.pid, parent.task.tid}});
  }
  Thread& child = add_thread(task, process);
  child.leaving |= parent.leaving;
  child.trace->monitor().state() = parent.trace->monitor().state();
  update_name(child);
  if (!process->code.readable()) {
    release_process(child, "its memory is hidden from its owner");
  } else if (process != parent.process) {
    process->code.refresh();
  }
  if (const auto stop = early_stops_.extract(tid)) handle(tid, stop.mapped());
}

void Tracer::on_exec(pid_t pid) {
  // Any thread that calls exec becomes the leader.
  const auto former_tid = static_cast<pid_t>(Tracee(pid).event_message());
  const auto caller = threads_.find(former_tid);
  const bool was_unseen = caller != threads_.end() && caller->second->coasts();
  if (former_tid != pid) {
    bool leaving = stopping_;
    for (const pid_t tid : {former_tid, pid}) {
      const auto gone = threads_.extract(tid);
      if (!gone) continue;
      leaving |= gone.mapped()->leaving;
      end_trace(*gone.mapped());
    }
    add_thread({.pid = pid, .tid = pid}, nullptr).leaving = leaving;
  }
  Thread& thread = *threads_.at(pid);
  thread.pace = Runner::Pace::outside;
  if (thread.trace) {
    thread.trace->interrupt();
    thread.trace->unit().forget_returns();
    join(thread, std::make_shared<Process>(recorder_, pid));
    update_name(thread, true);
    if (!thread.tracee.registers().runs_64_bit_code()) {
      release_process(thread, "it runs a 32-bit program");
    } else if (!thread.process->code.readable()) {
      release_process(thread, "it runs a program that is not readable");
    } else if (const std::string reason =
                   was_unseen ? why_exec_needs_release(fmt::format("/proc/{}/exe", pid)) : "";
               !reason.empty()) {
      release_process(thread, reason);
      thread.repeats_exec = true;
    } else {
      thread.process->code.refresh();
    }
  }
  thread.stepper.adopt_syscall(SYS_execve);
  thread.tracee.run_to_syscall();
}

void Tracer::on_exit(Thread& thread, int status) {
  thread.exiting = true;
  if (!thread.trace) return;
  update_name(thread);
  if (WIFSIGNALED(status) && thread.last_signal == WTERMSIG(status)) {
    note(thread, {.kind = sideband::NoteKind::crash, .value = unsigned(WTERMSIG(status))});
  }
  end_trace(thread);
}

void Tracer::on_death(pid_t tid, int status) {
  early_stops_.erase(tid);
  if (const auto gone = threads_.extract(tid)) {
    end_trace(*gone.mapped());
    if (gone.mapped()->exiting || !stopping_) {
      recorder_.add({recorder_.now(), gone.mapped()->task, sideband::Exit{}});
    }
  }
  if (tid != target_) return;
  target_ended_ = true;
  recorder_.target_ended(status);
}

void Tracer::end_trace(Thread& thread) {
  if (thread.in_runner()) thread.runner->lose();
  thread.pace = Runner::Pace::outside;
  join(thread, nullptr);
  if (!thread.trace) return;
  thread.trace->stamp(read_ticks());
  thread.trace->interrupt();
  thread.trace.reset();
}

void Tracer::release_process(const Thread& thread, const std::string& reason) {
  if (thread.leaving) return;
  note(thread, {.kind = sideband::NoteKind::untraced, .text = reason});
  recorder_.tell(fmt::format("process {} runs on untraced: {}", thread.task.pid, reason));
  for (const auto& [tid, other] : threads_) {
    if (other->task.pid != thread.task.pid) continue;
    other->leaving = true;
    if (other.get() != &thread) other->tracee.interrupt();
  }
}

// One thread of a process waits for the others, which may exit and never stop, and then cleans up.
void Tracer::release(Thread& thread) {
  if (thread.process) {
    const std::lock_guard lock(thread.process->mutex);
    thread.process->uncover(thread.tracee);
  }
  const auto others = [&](bool held) {
    return std::ranges::any_of(threads_, [&](const auto& entry) {
      const Thread& other = *entry.second;
      return other.task.pid == thread.task.pid && &other != &thread && !other.exiting &&
             static_cast<bool>(other.after_hold) == held;
    });
  };
  if (others(false) && !others(true)) {
    return hold(thread, thread.task.pid, [this, &thread] { release(thread); });
  }
  if (thread.trace) update_name(thread);
  const bool is_last = thread.process && thread.process->code.thread_count() == 1;
  try {
    if (is_last && !thread.stepper.in_kernel()) rescue().clean_up(thread.tracee);
    if (thread.repeats_exec) repeat_exec(thread.tracee);
  } catch (const Error&) {
    // What is left does no harm.
  }
  end_trace(thread);
  thread.tracee.detach();
  threads_.erase(pid_t{thread.task.tid});
}

void Tracer::note(const Thread& thread, sideband::Note note) {
  recorder_.add({recorder_.now(), thread.task, std::move(note)});
}

}  // namespace hwtrace::capture
