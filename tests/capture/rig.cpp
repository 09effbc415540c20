#include "capture/rig.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>
#include <thread>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/clock.h"
#include "capture/hwt/hwt_source.h"
#include "capture/hwt_kernel.h"
#include "capture/perf/perf_source.h"
#include "capture/simple_pt/simple_pt_source.h"
#include "capture/simple_pt_module.h"
#include "capture/xen/xen_source.h"
#include "capture/xen_host.h"
#include "hwtrace/decoder.h"
#include "pt/monitor.h"

namespace hwtrace::test {
namespace {

constexpr std::uint16_t stepped_rounds = 3600;
constexpr std::uint16_t usual_rounds = 40000;

class StretchCollector final : public FlowVisitor {
 public:
  explicit StretchCollector(std::set<Address> wanted) : wanted_(std::move(wanted)) {}

  void on_block(const ExecutedBlock& block) override {
    Address at = block.start;
    for (const std::uint8_t size : block.instruction_sizes) {
      if (wanted_.contains(at)) {
        if (std::exchange(after_gap_, false)) flow.stretches.emplace_back();
        flow.stretches.back().push_back(at);
      }
      at += size;
    }
  }

  void on_event(const Event& event) override {
    flow.gaps += event.kind == EventKind::gap;
    after_gap_ |= event.kind == EventKind::gap;
  }

  DecodedFlow flow;

 private:
  std::set<Address> wanted_;
  bool after_gap_ = true;
};

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 10000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

std::string error_of(const std::function<void()>& job) {
  try {
    job();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

WaitingCommand::WaitingCommand(const Workspace& workspace) : fifo_(workspace.path("waiting")) {
  mkfifo(fifo_.c_str(), 0600);
}

void WaitingCommand::end() const {
  const UniqueFd writer(open(fifo_.c_str(), O_WRONLY | O_CLOEXEC));
}

std::vector<std::vector<std::uint8_t>> trace_of(const capture::KnownProgram& program,
                                                StandInUnit& unit) {
  const std::uint64_t control = unit.rtit_ctl();
  pt::UnitConfig config{.branches = (control & rtit::branches) != 0,
                        .return_compression = (control & rtit::no_return_compression) == 0,
                        .tsc = (control & rtit::tsc) != 0,
                        .mtc = (control & rtit::mtc) != 0,
                        .cyc = (control & rtit::cyc) != 0,
                        .psb_bytes = 2048U << (control >> rtit::psb_period_shift & 15),
                        .chunk_bytes = 700};
  config.clock.mtc_period = control >> rtit::mtc_period_shift & 15;
  std::vector<std::vector<std::uint8_t>> parts;
  pt::Unit hardware(config,
                    [&](Bytes packets) { parts.emplace_back(packets.begin(), packets.end()); });
  const pt::Gate gate{.filtered = !unit.filters().empty(), .filters = unit.filters()};
  pt::Monitor monitor(hardware, gate);
  const auto& steps = program.steps();
  hardware.time(capture::read_ticks() + 1000);
  monitor.reach(steps.front().at);
  for (std::size_t index = 0; index + 1 < steps.size(); ++index) {
    if (index % 512 == 0) hardware.time(hardware.now() + 300);
    if (steps[index].kind != BranchKind::none)
      monitor.branch(steps[index].kind, steps[index].next, steps[index + 1].at);
  }
  monitor.leave();
  hardware.flush();
  return parts;
}

Rig::Rig(const std::string& kind, std::size_t hardware_ring_size)
    : kind_(kind),
      hardware_ring_size_(hardware_ring_size),
      program_(kind == "step" ? stepped_rounds : usual_rounds) {
  const std::string program = workspace.write("known", as_text(program_.file()));
  std::filesystem::permissions(program, std::filesystem::perms::owner_all);
  options = {.output = workspace.path("hwtrace.data"), .command = command_.words(), .user = true};
  if (kind.ends_with("-cpus")) options.cpus = {0};
  const auto use = [this](auto stand_in, auto source_of) {
    source = source_of(*stand_in);
    unit = std::move(stand_in);
  };
  if (kind.starts_with("perf")) {
    use(std::make_unique<PerfKernel>(), capture::perf_source);
  } else if (kind.starts_with("hwt")) {
    use(std::make_unique<HwtKernel>(), capture::hwt_source);
  } else if (kind == "simple-pt") {
    use(std::make_unique<SimplePtModule>(hardware_ring_size), capture::simple_pt_source);
  } else if (kind == "xen") {
    use(std::make_unique<XenHost>(hardware_ring_size),
        [](XenHost& host) { return capture::xen_source(host.folder.path()); });
    options.domain = XenState::domain;
  } else {
    const std::vector<SourceType> all = builtin_sources();
    source = *std::ranges::find(all, kind, &SourceType::name);
    options.command = {program};
    if (kind == "qemu") use_firmware();
  }
  options.source = source.name;
  if (source.capabilities.buffer_size) options.buffer_size = hardware_ring_size;
}

// The same steps in real mode. It ends by resetting the machine through the keyboard controller.
void Rig::use_firmware() {
  constexpr std::uint8_t low = usual_rounds & 0xff;
  constexpr std::uint8_t high = usual_rounds >> 8;
  const std::vector<std::vector<std::uint8_t>> lines = {
      {0xb9, low, high}, {0xbb, 24, 0}, {0xe8, 15, 0}, {0xf6, 0xc1, 3},
      {0x75, 2},         {0xff, 0xd3},  {0x49},        {0x75, 0xf3},
      {0xb0, 0xfe},      {0xe6, 0x64},  {0xf4},        {0xc3}};
  for (const auto& step : program_.steps()) moved_[step.at] = 0;
  std::string image;
  auto line = lines.begin();
  for (auto& [original, address] : moved_) {
    address = 0xf0000 + image.size();
    image += as_text(*line++);
  }
  image.resize(0x10000, '\xf4');
  image.replace(0xfff0, 5, std::string("\xea\0\0\0\xf0", 5));
  options.user = false;
  options.command = {"qemu-system-x86_64",
                     "-accel",
                     "tcg",
                     "-nic",
                     "none",
                     "-nodefaults",
                     "-display",
                     "none",
                     "-no-reboot",
                     "-bios",
                     workspace.write("firmware", image)};
}

SessionStatus Rig::record(Pace pace) {
  Session session(options, {}, {source});
  if (unit) replay(session, pace);
  if (!session.wait_for(std::chrono::minutes(2))) fail("the session did not end with its target");
  return session.finish();
}

void Rig::replay(Session& session, Pace pace) {
  unit->run(session.status().command_pid.value(), workspace.path("known"), program_.code());
  const bool is_drained =
      options.ring_size == 0 ? kind_ != "simple-pt" : kind_ == "xen" || kind_.starts_with("hwt");
  std::vector<std::uint8_t> burst;
  std::uint64_t emitted = 0;
  for (const auto& part : trace_of(program_, *unit)) {
    if (pace == Pace::burst) {
      burst.append_range(part);
      continue;
    }
    unit->emit(part);
    emitted += part.size();
    // A source counts what it has read before it frees that room, so twice this must fit.
    const auto has_room = [&] {
      return emitted - session.status().trace_size < hardware_ring_size_ * 3 / 8;
    };
    if (is_drained && !eventually(has_room)) fail("the source does not drain its ring");
  }
  unit->emit(burst);
  unit->exit();
  command_.end();
}

DecodedFlow Rig::decode() const {
  OpenOptions open;
  if (!knows_mappings()) open.code.elf = {{workspace.path("known")}};
  const std::vector<Address> all = expected();
  StretchCollector collector({all.begin(), all.end()});
  visit_flow(Trace::open(options.output, open), {}, collector);
  return collector.flow;
}

std::vector<Address> Rig::expected() const {
  std::vector<Address> flow;
  for (const auto& step : program_.steps()) flow.push_back(placed(step.at));
  flow.pop_back();
  return flow;
}

AddressRange Rig::leaf() const {
  return {placed(program_.leaf().first), placed(program_.leaf().first)};
}

Address Rig::placed(Address address) const { return moved_.empty() ? address : moved_.at(address); }

}  // namespace hwtrace::test
