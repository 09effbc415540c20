#include "capture/perf/named_threads.h"

#include <algorithm>

#include "capture/controls.h"
#include "capture/process.h"

namespace hwtrace::capture::perf {

NamedThreads::NamedThreads(Recorder& recorder, System& system, const Scope& scope,
                           std::vector<CpuEvents*> traces)
    : recorder_(recorder),
      names_(system, scope, SidebandWatch::Subject::names),
      traces_(std::move(traces)) {}

void NamedThreads::add_present(const std::vector<std::int32_t>& pids) {
  for (const std::int32_t pid : pids) {
    for (const std::int32_t tid : threads_of(pid)) {
      set_traced(tid, recorder_.controls().wants(thread_name(pid, tid)));
    }
  }
}

void NamedThreads::drain() {
  std::vector<sideband::Record> records;
  names_.drain([&](sideband::Record record, bool) { records.push_back(std::move(record)); });
  std::ranges::stable_sort(records, {}, &sideband::Record::time);
  for (const sideband::Record& record : records) {
    if (const auto* name = std::get_if<sideband::Name>(&record.what)) {
      set_traced(record.task.tid, recorder_.controls().wants(name->comm));
    } else if (const auto* birth = std::get_if<sideband::Fork>(&record.what)) {
      set_traced(record.task.tid, traced_.contains(birth->parent_tid));
    } else if (std::holds_alternative<sideband::Exit>(record.what)) {
      set_traced(record.task.tid, false);
    }
  }
}

void NamedThreads::set_traced(std::int32_t tid, bool traced) {
  if (traced ? !traced_.insert(tid).second : traced_.erase(tid) == 0) return;
  for (CpuEvents* trace : traces_) traced ? trace->add_thread(tid) : trace->remove_thread(tid);
}

}  // namespace hwtrace::capture::perf
