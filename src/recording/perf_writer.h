#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/unique_fd.h"
#include "hwtrace/sideband.h"
#include "hwtrace/trace_format.h"
#include "recording/perf_format.h"

namespace hwtrace::recording {

// Where a stream's next bytes go. Keep one for each stream.
struct StreamPosition {
  std::uint32_t index = 0;  // from 0, different for each stream
  std::int32_t pid = -1;    // both -1 in a per-CPU stream
  std::int32_t tid = -1;
  std::int32_t cpu = -1;  // -1 in a per-thread stream
  std::uint64_t offset = 0;
};

// Writes a perf.data that is valid after each call, and after one that threw for a full disk.
// One thread at a time may use it.
class PerfWriter {
 public:
  // The file gets mode 0600. One that is already at `path` becomes `path`.old.
  // With `snapshots`, each write_trace() begins with a PSB and may repeat the end of the last.
  PerfWriter(const std::string& path, const TraceFormat& format, bool snapshots = false);

  void write(const sideband::Record& record);
  // `bytes` and `more` together end between two packets, or are a multiple of 8 bytes long.
  // `reference` is a TSC value near the trace's.
  void write_trace(StreamPosition& stream, Bytes bytes, Bytes more = {}, Ticks reference = 1);
  // Trace is missing before the stream's next bytes.
  void write_loss(const StreamPosition& stream, Nanoseconds time);
  // Adds what describes the machine and the command. Nothing may be written after it.
  void finish(const std::vector<std::string>& command_line = {});

  std::uint64_t size() const { return end_; }
  int descriptor() const { return file_.get(); }

 private:
  void write_head();
  void append(std::initializer_list<Bytes> parts);
  void write_at(std::uint64_t offset, std::initializer_list<Bytes> parts);
  void declare(const sideband::Record& record, const sideband::VirtualCpu& cpu);
  void write_code(const sideband::Record& record, const sideband::Code& code);
  void write_kernel_code(const sideband::Record& record, const sideband::Code& code);
  std::uint64_t store_code(std::string_view name, Bytes code);
  std::uint64_t id_of(const sideband::Task& task) const;

  std::string path_;  // absolute, once the file is there
  TraceFormat format_;
  bool snapshots_;
  UniqueFd file_;
  perf::FileHeader header_;
  std::uint64_t end_ = 0;
  std::map<std::pair<std::int32_t, std::int32_t>, std::uint64_t> guest_ids_;  // by machine, vCPU
  std::unordered_map<std::size_t, std::uint64_t> code_records_;               // offsets, by hash
  std::vector<std::uint64_t> trace_records_;  // offsets; perf needs them for CoreSight only
};

}  // namespace hwtrace::recording
