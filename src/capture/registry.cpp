#include "capture/registry.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/units.h"

namespace hwtrace::capture {
namespace {

constexpr std::uint64_t min_ring_size = 4 << 10;
constexpr std::uint64_t max_ring_size = std::uint64_t{4} << 30;
constexpr std::uint64_t default_ring_size = 4 << 20;
constexpr unsigned max_period = 15;

void check_ring_size(const char* option, std::uint64_t size) {
  if (size == 0) return;
  const std::uint64_t clamped = std::clamp(size, min_ring_size, max_ring_size);
  const std::uint64_t below = std::bit_floor(clamped);
  const std::uint64_t above = std::bit_ceil(clamped);
  if (below == size) return;
  fail_usage("{}: the size must be a power of two from 4K to 4G; the nearest {}", option,
             below == above
                 ? "is " + size_option_text(below)
                 : fmt::format("are {} and {}", size_option_text(below), size_option_text(above)));
}

void check_target(const RecordOptions& options) {
  const bool disarms = options.arming == Arming::collect || options.arming == Arming::disarm;
  const int targets = options.pid.has_value() + options.vm.has_value() +
                      options.domain.has_value() + !options.cpus.empty();
  if (targets > 1 || (options.pid && !options.command.empty())) {
    fail_usage("name one target: a command, --pid, --cpus, --vm or --domain");
  }
  if (options.arming != Arming::none && !options.command.empty()) {
    fail_usage("--arm, --collect and --disarm take no command; use --comm to follow one program");
  }
  if (targets == 0 && options.command.empty() && options.arming != Arming::arm && !disarms) {
    fail_usage("nothing to record: give a command after --, or --pid, --cpus, --vm or --domain");
  }
  if (options.panic_psbs != 0 && options.arming != Arming::arm)
    fail_usage("--panic-psbs needs --arm");
}

void check_timing(const RecordOptions& options) {
  for (const auto& [name, period] : {std::pair("--mtc-period", options.mtc_period),
                                     std::pair("--cyc-threshold", options.cyc_threshold),
                                     std::pair("--psb-period", options.psb_period)}) {
    if (period > max_period) fail_usage("{} is an exponent from 0 to {}", name, max_period);
  }
  if (options.cyc_threshold && options.timing != Timing::cycles) {
    fail_usage("--cyc-threshold needs --timing cycles");
  }
  if (options.mtc_period && options.timing == Timing::none) {
    fail_usage("--mtc-period does not go with --timing none");
  }
  if (options.psb_period && options.ring_size != 0 &&
      (2048U << *options.psb_period) > options.ring_size / 4) {
    fail_usage("--psb-period {} is more than a quarter of the ring; lower it, or raise --ring",
               *options.psb_period);
  }
}

// The first option that the source cannot honour, if there is one.
const char* unsupported_option(const Capabilities& can, const RecordOptions& options) {
  struct Need {
    const char* option;
    bool asked;
    bool offered;
  };
  const std::initializer_list<Need> needs = {
      {"--pid", options.pid.has_value(), can.pid},
      {"--cpus", !options.cpus.empty(), can.cpus},
      {"--vm", options.vm.has_value(), can.vm},
      {"--domain", options.domain.has_value(), can.domain},
      {"a command", !options.command.empty(), can.command},
      {"--arm", options.arming == Arming::arm, can.arming},
      {"--collect", options.arming == Arming::collect, can.arming},
      {"--disarm", options.arming == Arming::disarm, can.arming},
      {"--kernel", options.kernel, can.kernel},
      {"--comm", !options.comm.empty(), can.comm},
      {"--cr3", options.cr3.has_value(), can.cr3},
      {"--timing cycles", options.timing == Timing::cycles, can.cycles},
      {"--mtc-period", options.mtc_period.has_value(), can.periods},
      {"--cyc-threshold", options.cyc_threshold.has_value(), can.periods},
      {"--psb-period", options.psb_period.has_value(), can.periods},
      {"--no-return-compression", !options.return_compression, can.no_return_compression},
      {"--no-branches", !options.branches, can.no_branches},
      {"--filter", !options.filters.empty(), can.filter},
      {"--stop-in", !options.stop_in.empty(), can.stop_in},
      {"--start-at", !options.start_at.empty(), can.start_stop},
      {"--stop-at", !options.stop_at.empty(), can.start_stop},
      {"--slower-than", options.slower_than != 0, can.slower_than},
      {"--snapshot-at", !options.snapshot_at.empty(), can.snapshot_at},
      {"--buffer", options.buffer_size != 0, can.buffer_size},
      {"--agent", !options.agent.empty(), can.agent},
  };
  const auto* unmet =
      std::ranges::find_if(needs, [](const Need& need) { return need.asked && !need.offered; });
  return unmet == needs.end() ? nullptr : unmet->option;
}

std::string with_fix(const Availability& availability) {
  return availability.detail + (availability.fix.empty() ? "" : "; " + availability.fix);
}

std::string lack_text(const SourceType& type, const char* option) {
  return fmt::format("the {} source does not support {}", type.name, option);
}

Choice choose_named(const std::vector<SourceType>& sources, const RecordOptions& options) {
  const auto type = std::ranges::find(sources, options.source, &SourceType::name);
  if (type == sources.end()) {
    std::string names = "auto";
    for (const SourceType& source : sources) names += ", " + source.name;
    fail_usage("there is no source '{}'; the sources are {}", options.source, names);
  }
  if (const char* option = unsupported_option(type->capabilities, options)) {
    throw UsageError(lack_text(*type, option));
  }
  const Availability availability = type->probe();
  if (!availability.usable) {
    fail("the {} source is not usable here: {}; 'hwtrace doctor' lists the sources that are",
         type->name, with_fix(availability));
  }
  return {*type};
}

Choice choose_best(std::vector<SourceType> sources, const RecordOptions& options) {
  std::erase_if(sources, [](const SourceType& type) { return type.preference == 0; });
  std::ranges::stable_sort(sources, std::greater(), &SourceType::preference);
  std::string passed_over;  // the best of them, in brief
  std::string unusable;
  for (const SourceType& type : sources) {
    const char* option = unsupported_option(type.capabilities, options);
    if (option != nullptr && &type != &sources.front()) continue;
    const Availability availability = type.probe();
    if (availability.usable && option == nullptr) {
      return {type, passed_over.empty() ? availability.detail : passed_over};
    }
    if (passed_over.empty())
      passed_over = availability.usable ? lack_text(type, option) : availability.detail;
    if (option == nullptr && unusable.empty()) {
      unusable = fmt::format("; {} does, but {}", type.name, with_fix(availability));
    }
  }
  std::string unable;
  for (const SourceType& type : sources) {
    const char* option = unsupported_option(type.capabilities, options);
    if (option != nullptr && unable.empty() && type.probe().usable)
      unable = "; " + lack_text(type, option);
  }
  const std::string causes = unable + unusable;
  fail("no usable source supports these options{} (see 'hwtrace doctor')",
       causes.empty() ? "" : ":" + causes.substr(1));
}

}  // namespace

RecordOptions checked(RecordOptions options) {
  check_target(options);
  check_ring_size("--ring", options.ring_size);
  check_ring_size("--buffer", options.buffer_size);
  if (options.slower_than != 0 && options.snapshot_at.empty()) {
    fail_usage("--slower-than needs --snapshot-at FUNCTION, the function to time");
  }
  if (options.ring_size == 0 && (!options.snapshot_at.empty() || options.output.empty())) {
    options.ring_size = default_ring_size;
  }
  if (options.output == "-") fail_usage("-o: a recording needs a file; it cannot go to a pipe");
  check_timing(options);
  return options;
}

Choice choose_source(const std::vector<SourceType>& sources, const RecordOptions& options) {
  return options.source == "auto" ? choose_best(sources, options) : choose_named(sources, options);
}

}  // namespace hwtrace::capture
