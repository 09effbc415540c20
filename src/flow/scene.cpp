#include "flow/scene.h"

#include <map>
#include <set>
#include <shared_mutex>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "flow/emulated_machine.h"
#include "flow/machine.h"
#include "pt/sync.h"
#include "recording/limits.h"

namespace hwtrace::flow {
namespace {

using recording::Stream;
using recording::VirtualCpu;

// With page table isolation, user mode runs on the page after the kernel's table.
constexpr Address user_table_bit = 0x1000;
constexpr Address table_address_mask = 0x000f'ffff'ffff'f000;
// How far outside its sideband a recording's trace can plausibly lie.
constexpr Nanoseconds clock_slack = 10'000'000'000;

// QEMU names its vCPU threads "CPU 3/KVM".
std::optional<std::int32_t> vcpu_named(std::string_view comm) {
  if (!comm.starts_with("CPU ") || !comm.ends_with("/KVM") || comm.size() < 9) return std::nullopt;
  return number_from<std::int32_t>(comm.substr(4, comm.size() - 8));
}

void check_kallsyms(const std::string& path) {
  if (path.empty() || !image::Kallsyms(plain_text(MappedFile::open(path)->bytes())).empty()) return;
  fail(
      "{} has no line 'ADDRESS TYPE NAME' with an address other than 0; copy /proc/kallsyms as "
      "root",
      path);
}

}  // namespace

struct Scene::State {
  struct Place {
    std::int32_t machine = 0;
    std::int32_t vcpu = -1;
    std::int32_t cpu = -1;
  };
  struct StreamContexts {
    std::once_flag listed;
    std::vector<const Context*> all;
  };

  State(recording::Recording opened, const CodeOptions& code)
      : recording(std::move(opened)),
        supplied(code, recording),
        stream_contexts(recording.streams.size()) {
    check_kallsyms(code.kallsyms);
    check_kallsyms(code.guest_kallsyms);
    for (const std::string& path : supplied.unused) {
      recording.warnings.push_back(
          fmt::format("{0} has neither the build id nor the name of a recorded file; place it with "
                      "--elf {0}:BASE",
                      path));
    }
    host = &machine(0);
    for (const recording::Change& change : recording.changes) apply(change);
    for (const recording::Switch& change : recording.switches)
      machine(change.task.machine).apply(change);
    for (const Stream& stream : recording.streams) machine(stream.machine);
    for (const auto& [id, facts] : recording.machines) machine(id);
    for (const recording::GuestClock& clock : recording.guest_clocks) {
      machine(clock.machine);
      clocks[{clock.machine, clock.host_tid}] = &clock;
    }
    machine(recording::unknown_guest);
    for (auto& [id, known] : machines) known.finish();
    map_dumps();
    if (EmulatedMachine::is_in(recording) && !recording.streams.empty()) {
      emulated.emplace(recording, supplied, machine(recording.streams.front().machine));
    }
  }

  Machine& machine(std::int32_t id) {
    Machine& found = machines.try_emplace(id, id, recording, supplied).first->second;
    if (machines.size() > recording::limit::guests + 2) {
      fail("{} is past the limit of {} guests", recording.name, recording::limit::guests);
    }
    return found;
  }

  void apply(const recording::Change& change) {
    machine(change.task.machine).apply(change);
    if (const auto* declared = std::get_if<VirtualCpu>(&change.what)) {
      vcpus[change.task.tid] = *declared;
      machine(declared->machine);
    } else if (const auto* name = std::get_if<recording::Name>(&change.what)) {
      const auto number = change.task.machine == 0 ? vcpu_named(name->comm) : std::nullopt;
      if (number) vcpus.try_emplace(change.task.tid, VirtualCpu{change.task.pid, *number});
      if (number) machine(change.task.pid);
    }
  }

  void map_dumps() {
    std::map<std::string_view, const image::Module*> modules;
    for (const auto& [cpu, dump] : recording.dumps) {
      const image::Module*& module = modules[dump.name];
      if (module == nullptr)
        module = &dump_catalog.make<image::TableModule>(std::string(dump.name));
      supplied.add_to(dump_spaces[cpu]);
      dump_spaces[cpu].map(0, dump_catalog.memory_mapping(*module, dump.start, dump.bytes));
    }
  }

  // A guest without sideband of its own has the kernel that options give, and nothing else.
  const Machine& guest(std::int32_t id) const {
    const auto found = machines.find(id);
    return found != machines.end() ? found->second : machines.at(recording::unknown_guest);
  }

  const Context* intern(const Place& place, const Machine::Thread& thread,
                        const Machine& owner) const {
    const auto key = std::tuple(place.machine, place.vcpu, place.cpu, thread.pid, thread.tid,
                                thread.space, thread.comm);
    {
      const std::shared_lock lock(contexts_mutex);
      if (const auto known = contexts.find(key); known != contexts.end()) return &known->second;
    }
    const bool has_kernel = recording.traces_kernel || place.machine != 0;
    const image::AddressSpace* kernel = !recording.dumps.empty() ? thread.space
                                        : has_kernel             ? &owner.kernel().space()
                                                                 : &owner.unknown_space();
    const std::scoped_lock lock(contexts_mutex);
    return &contexts
                .try_emplace(key,
                             Context{place.machine, place.vcpu, place.cpu, thread.pid, thread.tid,
                                     std::string(thread.comm), thread.space, kernel})
                .first->second;
  }

  // Without CR3 in the trace, only a recording of one process tells whose code it is.
  Machine::Thread thread_by_page_table(Address cr3) const {
    const auto& tables = recording.page_tables;
    auto table = tables.find(cr3 & table_address_mask);
    if (table == tables.end()) table = tables.find(cr3 & table_address_mask & ~user_table_bit);
    if (cr3 == no_address && tables.size() == 1) table = tables.begin();
    if (table == tables.end()) return {.space = &host->unknown_space()};
    Nanoseconds until = end_of_time;
    Machine::Thread thread = host->thread_at(table->second, 0, until);
    thread.pid = thread.tid = recording.real_pids.at(table->second);
    return thread;
  }

  Machine::Thread thread_on(const Stream& stream, Nanoseconds time, const CpuState& cpu,
                            Nanoseconds& until) const {
    if (!recording.page_tables.empty()) return thread_by_page_table(cpu.cr3);
    if (const auto dumped = dump_spaces.find(stream.cpu); dumped != dump_spaces.end()) {
      return {.tid = cpu.tid, .space = &dumped->second};
    }
    const Machine& owner = guest(stream.machine);
    const std::int32_t tid = cpu.tid != -1 ? cpu.tid : stream.tid;
    if (tid == -1) return owner.running_on(cpu.cpu != -1 ? cpu.cpu : stream.cpu, time, until);
    const auto pid = recording.pids.find(tid);
    return owner.thread_at(tid, time, until, pid != recording.pids.end() ? pid->second : -1);
  }

  Stint locate(const Stream& stream, Nanoseconds time, const CpuState& cpu) const {
    Nanoseconds until = end_of_time;
    Machine::Thread thread = thread_on(stream, time, cpu, until);
    Place place{.cpu = cpu.cpu != -1 ? cpu.cpu : stream.cpu};
    if (stream.machine != 0) {
      place = {stream.machine, stream.cpu};
    } else if (cpu.in_guest && thread.pid > 0 && recording.page_tables.empty()) {
      const auto declared = vcpus.find(thread.tid);
      place.machine = declared != vcpus.end() ? declared->second.machine : thread.pid;
      place.vcpu = declared != vcpus.end() ? declared->second.vcpu : -1;
      thread = guest(place.machine).running_on(place.vcpu, time, until);
    }
    const Context* context = intern(place, thread, guest(place.machine));
    return emulated ? emulated->locate({context, until}, time, cpu) : Stint{context, until};
  }

  std::vector<const Context*> list_contexts(const Stream& stream) const {
    std::vector<CpuState> states(1);
    for (const auto& [cr3, pid] : recording.page_tables) states.push_back({.cr3 = cr3});
    if (!recording.page_tables.empty()) states.push_back({.cr3 = 0});
    // Any thread could enter a guest, but only a known vCPU's is told apart without reading.
    if (machines.size() > 2 || (recording.traces_kernel && recording.page_tables.empty())) {
      states.push_back({.in_guest = true});
    }
    std::set<const Context*> seen;
    std::vector<const Context*> all;
    for (const CpuState& state : states) {
      Nanoseconds time = stream.timed ? 0 : end_of_time;
      do {
        const Stint stint = locate(stream, time, state);
        if (seen.insert(stint.context).second) all.push_back(stint.context);
        time = stint.until;
      } while (time != end_of_time);
    }
    return all;
  }

  const recording::GuestClock* clock_on(const Stream& stream, Nanoseconds time) const {
    Nanoseconds until = end_of_time;
    const Machine::Thread thread = thread_on(stream, time, {}, until);
    auto clock = clocks.find({thread.pid, -1});  // what the user says goes first
    if (clock == clocks.end()) clock = clocks.find({thread.pid, thread.tid});
    return clock != clocks.end() ? clock->second : nullptr;
  }

  bool is_plausible(const Stream& stream, Nanoseconds time) const {
    Nanoseconds first = stream.time.to_nanoseconds(stream.reference);
    Nanoseconds last = first;
    if (!recording.switches.empty()) {
      first = std::min(first, recording.switches.front().time);
      last = std::max(last, recording.switches.back().time);
    }
    if (!recording.changes.empty()) last = std::max(last, recording.changes.back().time);
    return time + clock_slack >= first && time <= last + clock_slack;
  }

  recording::Recording recording;
  SuppliedCode supplied;
  std::map<std::int32_t, Machine> machines;
  Machine* host = nullptr;
  std::optional<EmulatedMachine> emulated;
  std::unordered_map<std::int32_t, VirtualCpu> vcpus;  // by host thread
  std::map<std::pair<std::int32_t, std::int32_t>, const recording::GuestClock*> clocks;
  image::Catalog dump_catalog;
  std::map<std::int32_t, image::AddressSpace> dump_spaces;  // by CPU
  mutable std::shared_mutex contexts_mutex;
  mutable std::map<std::tuple<std::int32_t, std::int32_t, std::int32_t, std::int32_t, std::int32_t,
                              const image::AddressSpace*, std::string_view>,
                   Context>
      contexts;
  mutable std::vector<StreamContexts> stream_contexts;
  mutable std::once_flag switch_address_found;
  mutable Address switch_address = no_address;
};

Scene::Scene(recording::Recording recording, const CodeOptions& code)
    : state_(std::make_unique<State>(std::move(recording), code)) {}

Scene::~Scene() = default;

const recording::Recording& Scene::recording() const { return state_->recording; }

Stint Scene::locate(std::size_t stream, Nanoseconds time, const CpuState& cpu) const {
  return state_->locate(recording().streams[stream], time, cpu);
}

// `time` can be far off when seeking, so the right clock is the one that puts the packet at a time
// when its own guest ran.
Ticks Scene::host_ticks(std::size_t index, Nanoseconds time, Ticks guest) const {
  const Stream& stream = recording().streams[index];
  if (stream.machine != 0 || !recording().kind.starts_with("perf.data")) return guest;
  const auto time_of = [&](Ticks ticks) {
    return stream.time.to_nanoseconds(pt::full_tsc(ticks & low_bits(56), stream.reference));
  };
  const auto fits = [&](const recording::GuestClock& clock) {
    const Nanoseconds then = time_of(clock.host_ticks(guest));
    return state_->is_plausible(stream, then) && state_->clock_on(stream, then) == &clock;
  };
  const recording::GuestClock* likely = state_->clock_on(stream, time);
  if (likely != nullptr && fits(*likely)) return likely->host_ticks(guest);
  for (const auto& [owner, clock] : state_->clocks) {
    if (fits(*clock)) return clock->host_ticks(guest);
  }
  if (likely != nullptr && state_->is_plausible(stream, time_of(likely->host_ticks(guest)))) {
    return likely->host_ticks(guest);
  }
  // `perf inject --vm-time-correlation` may have corrected the packets already.
  // An unknown offset must not throw the clock far ahead: it then stands still in the guest.
  return state_->is_plausible(stream, time_of(guest))
             ? guest
             : stream.time.ticks_in(time - stream.time.zero);
}

Address Scene::switch_address() const {
  std::call_once(state_->switch_address_found, [this] {
    const bool has_guests = !state_->vcpus.empty();
    if (!recording().traces_kernel || !state_->host->has_switches() || has_guests) return;
    state_->switch_address = state_->host->kernel().address_of("__switch_to").value_or(no_address);
  });
  return state_->switch_address;
}

std::span<const Context* const> Scene::contexts_of(std::size_t index) const {
  const Stream& stream = recording().streams[index];
  if (stream.protocol == recording::Protocol::coresight) return {};
  State::StreamContexts& contexts = state_->stream_contexts[index];
  std::call_once(contexts.listed, [&] { contexts.all = state_->list_contexts(stream); });
  return contexts.all;
}

bool Scene::is_emulated() const { return state_->emulated.has_value(); }

std::vector<const image::Module*> Scene::modules() const {
  std::vector<const image::Module*> all;
  const auto add = [&](std::span<const image::Module* const> some) { all.append_range(some); };
  add(state_->supplied.modules());
  add(state_->dump_catalog.modules());
  if (state_->emulated) add(state_->emulated->modules());
  for (const auto& [id, machine] : state_->machines) {
    add(machine.user_modules());
    const bool may_have_run = id == 0 ? recording().traces_kernel : id != recording::unknown_guest;
    if (may_have_run && machine.kernel().is_known()) add(machine.kernel().modules());
  }
  return all;
}

std::vector<ThreadName> Scene::threads() const {
  std::vector<ThreadName> all;
  for (const auto& [id, machine] : state_->machines) {
    for (Machine::Thread thread : machine.latest_threads()) {
      const auto real = recording().real_pids.find(thread.pid);
      if (real != recording().real_pids.end()) thread.pid = thread.tid = real->second;
      all.push_back({id, thread.pid, thread.tid, thread.comm});
    }
  }
  return all;
}

std::vector<VirtualCpu> Scene::virtual_cpus() const {
  std::vector<VirtualCpu> all;
  all.reserve(state_->vcpus.size());
  for (const auto& [tid, cpu] : state_->vcpus) all.push_back(cpu);
  return all;
}

}  // namespace hwtrace::flow
