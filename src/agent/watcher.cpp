#include "agent/watcher.h"

#include <cpuid.h>

#include <sstream>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/process.h"

namespace hwtrace::agent {
namespace {

using namespace capture;

constexpr int round_interval_ms = 100;

bool runs_under_tcg() {
  std::array<unsigned, 4> leaf{};
  __cpuid(0x40000000, leaf[0], leaf[1], leaf[2], leaf[3]);
  return as_text(bytes_of(leaf).subspan(4)) == "TCGTCGTCGTCG";
}

// From lines of "name size users used-by state address".
std::vector<sideband::Mapping> loaded_modules(System& system) {
  std::vector<sideband::Mapping> modules;
  std::istringstream lines(system.read_text("/proc/modules").value_or(""));
  for (std::string line; std::getline(lines, line);) {
    sideband::Mapping module{.kernel = true};
    std::string name;
    std::string word;
    std::istringstream(line) >> name >> module.size >> word >> word >> word >> std::hex >>
        module.start;
    module.path = '[' + name + ']';
    if (word == "Live") modules.push_back(std::move(module));
  }
  return modules;
}

std::string lines_ending_in(const std::string& text, std::string_view end) {
  std::string chosen;
  const std::string needle = std::string(end) + '\n';
  for (auto at = text.find(needle); at != std::string::npos; at = text.find(needle, at + 1)) {
    const std::size_t start = text.rfind('\n', at) + 1;
    chosen.append(text, start, at + needle.size() - start);
  }
  return chosen;
}

}  // namespace

UniqueFd Watcher::ClockedSystem::perf_event_open(const void* attr, int pid, int cpu, int group) {
  auto clocked = load<perf_event_attr>(attr);
  clocked.use_clockid = 1;
  clocked.clockid = TickClock::kernel_clock;
  return System::perf_event_open(&clocked, pid, cpu, group);
}

Watcher::Watcher(Sender& sender) : sender_(sender), emulated_(runs_under_tcg()) {
  const perf::Scope everything{.cpus = parse_cpu_list("all")};
  open_doorbells(everything);
  for (const sideband::Mapping& module : loaded_modules(system_)) {
    modules_.emplace(module.path, module.start);
    sender_.add({.task = {-1, 0}, .what = module});
  }
  kernel_.emplace(system_);
  sideband_.emplace(sender_, system_, everything, emulated_ ? nullptr : &*kernel_);
  sender_.send_round([&] {
    if (emulated_) {
      sender_.add({.what = sideband::Note{.kind = sideband::NoteKind::kallsyms,
                                          .text = kernel_->symbols()}});
    }
    sideband_->record_present(numbered_entries("/proc"));
    sideband_->drain();
  });
}

// Waking for switches too would never end, since each waking is one.
void Watcher::open_doorbells(const perf::Scope& scope) {
  perf_event_attr attr = perf::base_attr(scope);
  attr.type = PERF_TYPE_SOFTWARE;
  attr.config = PERF_COUNT_SW_DUMMY;
  attr.mmap = attr.task = attr.watermark = 1;
  attr.wakeup_watermark = 1;
  attr.disabled = 0;
  for (const std::int32_t cpu : scope.cpus) doorbells_.emplace_back(system_, attr, scope, cpu, 0);
}

void Watcher::send_news() {
  std::vector<perf::CpuEvents*> events = sideband_->events();
  for (perf::CpuEvents& doorbell : doorbells_) events.push_back(&doorbell);
  perf::wait_for_any(events, round_interval_ms);
  for (perf::CpuEvents& doorbell : doorbells_) doorbell.drain([](Bytes) {});
  sender_.send_round([&] { sideband_->drain(); });
  send_new_modules();
}

// The kernel has no record for a module's loading.
void Watcher::send_new_modules() {
  std::vector<sideband::Mapping> added = loaded_modules(system_);
  std::erase_if(added, [&](const sideband::Mapping& module) {
    return !modules_.emplace(module.path, module.start).second;
  });
  if (added.empty()) return;
  kernel_.emplace(system_);
  for (const sideband::Mapping& module : added) {
    sender_.add({.task = {-1, 0}, .what = module});
    sender_.add({.what = sideband::Note{.kind = sideband::NoteKind::kallsyms,
                                        .text = lines_ending_in(kernel_->symbols(), module.path)}});
    if (!emulated_) kernel_->record_range(sender_, 0, module.start, module.size);
  }
  sender_.send_round([&] { sideband_->drain(); });
}

}  // namespace hwtrace::agent
