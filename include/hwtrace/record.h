#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hwtrace/error.h"
#include "hwtrace/read_options.h"

namespace hwtrace {

enum class Timing : std::uint8_t {
  none,    // only the stamps that order the trace against mappings and switches
  coarse,  // a stamp every few microseconds
  cycles,  // a stamp for each call and return
};

// What to do with a driver that can go on tracing with no recorder.
enum class Arming : std::uint8_t { none, arm, collect, disarm };

// A PLACE is `symbol[+offset][@file]` or a hex address. A RANGE is a symbol, `@file` or
// `PLACE-PLACE`. A source refuses, by name, an option that it cannot honour.
struct RecordOptions {
  std::string source = "auto";
  std::string output = "hwtrace.data";  // if empty, the trace is only kept in rings

  // The target. `cpus` may go with a command, which then only sets how long to record.
  std::vector<std::string> command;
  std::optional<std::int32_t> pid;
  std::vector<std::int32_t> cpus;
  std::optional<std::int32_t> vm;       // the host pid of a KVM guest
  std::optional<std::uint32_t> domain;  // a Xen guest

  // With neither, user code is traced in a process, and both in a CPU or a guest.
  bool user = false;
  bool kernel = false;
  std::string comm;  // only threads of this name
  std::optional<std::uint64_t> cr3;

  Timing timing = Timing::coarse;
  std::optional<unsigned> mtc_period;     // n: an MTC every 2^n crystal ticks
  std::optional<unsigned> cyc_threshold;  // n: at least 2^(n-1) cycles between CYCs
  std::optional<unsigned> psb_period;     // n: a PSB every 2^(n+11) bytes
  bool return_compression = true;
  bool branches = true;

  std::vector<std::string> filters;      // RANGE
  std::vector<std::string> stop_in;      // RANGE
  std::vector<std::string> start_at;     // PLACE
  std::vector<std::string> stop_at;      // PLACE
  std::vector<std::string> snapshot_at;  // PLACE
  std::vector<CodeFile> elf;             // symbols for these, where the target has no files

  std::uint64_t ring_size = 0;          // if set, only the last bytes of each buffer are kept
  std::uint64_t buffer_size = 0;        // of a hardware buffer that is drained; 0 for the default
  Nanoseconds slower_than = 0;          // snapshot only when a call of `snapshot_at` took this long
  Nanoseconds duration = 0;             // 0: until the target ends
  std::uint64_t keep_free = 256 << 20;  // tracing stops before the disk has less room

  std::string agent;  // where hwtrace-agent's stream arrives from a guest
  Arming arming = Arming::none;
  unsigned panic_psbs = 0;  // how much of an armed trace a kernel panic prints

  bool traces_machine() const { return !cpus.empty() || vm || domain; }
};

// "0-3,8", or "all" for those that are online. Throws UsageError.
HWTRACE_API std::vector<std::int32_t> parse_cpu_list(const std::string& list);

// The command to record cannot be run.
class HWTRACE_API CommandError : public Error {
 public:
  CommandError(const std::string& message, int status) : Error(message), status_(status) {}
  int status() const { return status_; }  // 127 if it was not found, else 126

 private:
  int status_;
};

}  // namespace hwtrace
