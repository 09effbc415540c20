#include "cli/record_options.h"

#include "cli/values.h"

namespace hwtrace::cli {
namespace {

using Value = const std::string&;

template <typename Target, typename Parse>
Option parsed_option(std::string name, std::string value_name, std::string help, Target& target,
                     Parse parse) {
  return {std::move(name), std::move(value_name), std::move(help), Arity::once,
          [&target, parse](Value text) { target = parse(text); }};
}

Option list_option(std::string name, std::string value_name, std::string help,
                   std::vector<std::string>& target, Arity arity = Arity::repeated) {
  return {std::move(name), std::move(value_name), std::move(help), arity,
          [&target](Value text) { target.push_back(text); }};
}

Option arming_option(std::string name, std::string help, Arming& target, Arming value) {
  return {std::move(name), "", std::move(help), Arity::flag, [&target, value](Value) {
            if (target != Arming::none) fail_usage("give one of --arm, --collect and --disarm");
            target = value;
          }};
}

std::int32_t parse_pid(Value text) { return parse_number<std::int32_t>(text, 1); }

unsigned parse_count(Value text) { return parse_number<unsigned>(text); }

// The library reads 0 as "not given".
template <auto parse>
std::uint64_t parse_above_zero(Value text) {
  const std::uint64_t value = parse(text);
  if (value == 0) fail_usage("it must be more than 0");
  return value;
}

std::vector<Option> target_options(RecordOptions& options) {
  return {
      text_option("-o,--output", "FILE", "Default: hwtrace.data. An earlier one becomes FILE.old",
                  options.output),
      text_option("--source", "NAME", "auto, or one that 'hwtrace doctor' lists", options.source),
      parsed_option("--pid", "PID", "Attach to a running process", options.pid, parse_pid),
      parsed_option("--cpus", "LIST", "Trace all that runs on these CPUs: 0-3,8 or all",
                    options.cpus, parse_cpu_list),
      parsed_option("--vm", "PID", "Trace the KVM guest of this host process", options.vm,
                    parse_pid),
      parsed_option("--domain", "ID", "Trace a Xen guest", options.domain, parse_count),
      parsed_option("--duration", "DURATION", "Stop tracing after this long; the target runs on",
                    options.duration, parse_above_zero<parse_duration>),
      text_option("--agent", "PATH",
                  "The socket or shared file of a guest's hwtrace-agent; with --source qemu, "
                  "'virtio' adds a port for it",
                  options.agent),
  };
}

std::vector<Option> selection_options(RecordOptions& options) {
  return {
      flag_option("--user", "Trace user code", options.user),
      flag_option("--kernel", "Trace kernel code; add --user for both", options.kernel),
      text_option("--comm", "NAME", "Trace only threads of this name", options.comm),
      parsed_option("--cr3", "ADDR", "Trace only this address space", options.cr3, parse_address),
      list_option("--filter", "RANGE", "Trace only inside these ranges", options.filters),
      list_option("--stop-in", "RANGE", "End a thread's trace when it enters the range",
                  options.stop_in),
      list_option("--start-at", "PLACE", "Trace a thread from where it reaches PLACE",
                  options.start_at),
      list_option("--stop-at", "PLACE", "Pause a thread's trace until the next --start-at",
                  options.stop_at),
      {"--elf", "FILE[:BASE]", "Symbols for a guest's or a kernel's PLACEs", Arity::repeated,
       [&options](Value text) { options.elf.push_back(parse_code_file(text)); }},
  };
}

std::vector<Option> detail_options(RecordOptions& options) {
  return {
      choice_option<Timing>(
          "--timing", "How exact times are; default: coarse", options.timing,
          {{"none", Timing::none}, {"coarse", Timing::coarse}, {"cycles", Timing::cycles}}),
      parsed_option("--mtc-period", "N", "An MTC packet every 2^N crystal ticks",
                    options.mtc_period, parse_count),
      parsed_option("--cyc-threshold", "N", "At least 2^(N-1) cycles between CYC packets",
                    options.cyc_threshold, parse_count),
      parsed_option("--psb-period", "N", "A PSB packet every 2^(N+11) bytes", options.psb_period,
                    parse_count),
      flag_option("--no-return-compression", "Give each return's address",
                  options.return_compression, false),
      flag_option("--no-branches", "Record timing and events only", options.branches, false),
  };
}

std::vector<Option> buffer_options(RecordOptions& options) {
  return {
      parsed_option("--ring", "SIZE",
                    "Flight recorder: keep the last SIZE of each thread or CPU, and write it at "
                    "the end, at a crash and on SIGUSR2",
                    options.ring_size, parse_above_zero<parse_size>),
      list_option("--snapshot-at", "PLACE", "Write the rings each time PLACE is reached",
                  options.snapshot_at),
      parsed_option("--slower-than", "DURATION",
                    "Only after a call of the --snapshot-at function that took longer",
                    options.slower_than, parse_above_zero<parse_duration>),
      parsed_option("--buffer", "SIZE", "The hardware's buffer, for each CPU", options.buffer_size,
                    parse_above_zero<parse_size>),
      parsed_option("--keep-free", "SIZE",
                    "Stop tracing before the disk has less free space; default: 256M, or an eighth "
                    "of what is free",
                    options.keep_free, parse_size),
      arming_option("--arm", "simple-pt: leave tracing on and exit", options.arming, Arming::arm),
      parsed_option("--panic-psbs", "N", "With --arm: a panic prints the last N PSB periods",
                    options.panic_psbs, parse_count),
      arming_option("--collect", "simple-pt: write what an armed trace holds", options.arming,
                    Arming::collect),
      arming_option("--disarm", "simple-pt: end an armed trace", options.arming, Arming::disarm),
  };
}

}  // namespace

std::vector<Option> record_options(RecordOptions& options) {
  std::vector<Option> all;
  for (const auto group : {target_options, selection_options, detail_options, buffer_options}) {
    std::ranges::move(group(options), std::back_inserter(all));
  }
  all.push_back(
      list_option("CMD", "", "The command to run, after --", options.command, Arity::rest));
  return all;
}

}  // namespace hwtrace::cli
