#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "recording/perf_events.h"
#include "recording/recording.h"

namespace hwtrace::recording::perf {

// Collects the records that concern the trace, and joins its pieces into streams.
class AuxCollector {
 public:
  void set_info(AuxtraceKind kind, Bytes info) {
    kind_ = kind;
    info_ = info;
  }
  void set_cpu(const CpuModel& cpu) { cpu_ = cpu; }
  void add_trace(const AuxtraceBody& header, Bytes bytes);
  void add_sample(const Sample& sample);
  void add_report(const AuxBody& report, const Origin& origin);
  void add_trace_id(std::int32_t cpu, std::uint64_t hardware_id) { trace_ids_[cpu] = hardware_id; }
  // The file ends before its data does.
  void note_cut();
  // Whether switches are reported by samples of the sched_switch tracepoint.
  bool uses_tracepoint() const;

  // Sideband must be complete and sorted.
  void finish(const Events& events, Recording& recording);

  struct Piece {
    Bytes bytes;
    std::uint64_t offset = 0;  // in all that the unit wrote
  };
  struct Report {
    AuxBody body;
    Nanoseconds time = 0;
    std::int32_t cpu = -1;
    std::int32_t tid = -1;
  };
  struct Buffer {
    std::int32_t cpu = -1;
    std::int32_t tid = -1;
    Ticks reference = 0;
    Nanoseconds sample_time = 0;
    bool is_sampled = false;
    bool is_cut = false;
    std::vector<Piece> pieces;
    std::vector<Report> reports;
  };

 private:
  Buffer& buffer_for(std::uint32_t index, std::int32_t cpu, std::int32_t tid);
  void hand_out_reports(Recording& recording);
  void finish_intel_pt(const Events& events, Recording& recording);
  void finish_coresight(const Events& events, Recording& recording);

  AuxtraceKind kind_{};
  Bytes info_;
  std::optional<CpuModel> cpu_;
  std::map<std::tuple<std::uint32_t, std::int32_t, std::int32_t>, Buffer> buffers_;
  Buffer* latest_ = nullptr;
  std::vector<Report> reports_;
  std::map<std::int32_t, std::uint64_t> trace_ids_;
};

// Fills a stream's bytes and losses from pieces that follow each other.
void join_pieces(const AuxCollector::Buffer& buffer, Stream& stream);
// The same for snapshots of an Intel PT ring, which can overlap.
void join_snapshots(const AuxCollector::Buffer& buffer, Stream& stream);

// The trace units that a cs_etm AUXTRACE_INFO lists after its header.
std::vector<TraceUnit> read_trace_units(Cursor& in, std::uint64_t version, std::uint32_t count);
void lay_out_bursts(const AuxCollector::Buffer& buffer, bool snapshots, Stream& stream);

}  // namespace hwtrace::recording::perf
