#include "flow/machine.h"

namespace hwtrace::flow {

Machine::Machine(std::int32_t id, const recording::Recording& recording,
                 const SuppliedCode& supplied)
    : files_(id, recording, supplied), processes_(files_) {
  supplied.add_to(unknown_);
}

ProcessCode::Image& Machine::image_of(std::int32_t pid, Nanoseconds time) {
  auto& images = images_[pid];
  if (images.empty()) images.set(time, &processes_.start(pid));
  return *images.latest();
}

std::string_view Machine::latest_name(std::int32_t tid) const {
  const auto found = threads_.find(tid);
  return found == threads_.end() ? "" : found->second.latest().comm;
}

void Machine::set_thread(const recording::Task& task, Nanoseconds time, std::string_view comm) {
  threads_[task.tid].set(time, {task.pid, task.tid, comm});
}

void Machine::apply(const recording::Change& change) {
  if (change.kernel) return kernel_changes_.push_back(&change);
  const auto& [time, task, is_kernel, what] = change;
  if (const auto* name = std::get_if<recording::Name>(&what)) {
    set_thread(task, time, name->comm);
    if (name->exec) images_[task.pid].set(time, &processes_.start(task.pid));
  } else if (const auto* fork = std::get_if<recording::Fork>(&what)) {
    // perf makes up a FORK for a running thread, and may put it after the thread's name.
    const bool is_named = !fork->copies_mappings && threads_.contains(task.tid);
    if (!is_named) set_thread(task, time, latest_name(fork->parent_tid));
    if (task.pid == fork->parent_pid || task.pid != task.tid || !fork->copies_mappings) return;
    ProcessCode::Image& child = processes_.fork(task.pid, image_of(fork->parent_pid, time), time);
    images_[task.pid].set(time, &child);
  } else if (const auto* mapping = std::get_if<recording::FileMapping>(&what)) {
    processes_.map(image_of(task.pid, time), time, *mapping);
  } else if (const auto* code = std::get_if<recording::CopiedCode>(&what)) {
    processes_.map(image_of(task.pid, time), time, *code);
  }
  if (!threads_.contains(task.tid)) set_thread(task, time, latest_name(task.pid));
}

void Machine::apply(const recording::Switch& change) {
  using recording::SwitchKind;
  auto& cpu = cpus_[files_.id == 0 ? change.cpu : change.task.vcpu];
  has_switches_ |= change.kind != SwitchKind::trace_start;
  // The first record of a CPU tells who ran until then.
  if (change.kind == SwitchKind::in || change.kind == SwitchKind::trace_start) {
    cpu.set(change.time, {change.task.pid, change.task.tid});
    return;
  }
  if (cpu.empty()) cpu.set(0, {change.task.pid, change.task.tid});
  // In a guest, perf goes by the switch in alone.
  if (change.next_tid >= 0 && files_.id == 0)
    cpu.set(change.time, {change.next_pid, change.next_tid});
}

Machine::Thread Machine::thread_at(std::int32_t tid, Nanoseconds time, Nanoseconds& until,
                                   std::int32_t pid) const {
  Thread thread{pid, tid, tid == 0 ? "swapper" : ""};
  if (const auto known = threads_.find(tid); known != threads_.end() && tid != -1) {
    thread = known->second.at(time, until);
  } else if (const auto leader = threads_.find(pid); leader != threads_.end() && pid != -1) {
    thread.comm = leader->second.at(time, until).comm;
  }
  const auto images = images_.find(thread.pid);
  thread.space = images != images_.end() ? &images->second.at(time, until)->space : &unknown_;
  return thread;
}

Machine::Thread Machine::running_on(std::int32_t cpu, Nanoseconds time, Nanoseconds& until) const {
  const auto known = cpus_.find(cpu);
  if (known == cpus_.end()) return {.space = &unknown_};
  const auto [pid, tid] = known->second.at(time, until);
  return thread_at(tid, time, until, pid);
}

std::vector<Machine::Thread> Machine::latest_threads() const {
  std::vector<Thread> all;
  for (const auto& [tid, thread] : threads_) {
    if (tid != -1) all.push_back(thread.latest());
  }
  std::ranges::sort(all, {},
                    [](const Thread& thread) { return std::pair(thread.pid, thread.tid); });
  return all;
}

const KernelCode& Machine::kernel() const {
  std::call_once(kernel_built_, [this] { kernel_.emplace(files_, kernel_changes_); });
  return *kernel_;
}

}  // namespace hwtrace::flow
