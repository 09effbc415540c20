#pragma once

#include <array>

#include "recording/perf_aux.h"
#include "recording/perf_events.h"
#include "recording/recording.h"

namespace hwtrace::recording::perf {

// Turns the records and features of a perf.data into a Recording, wherever they are stored.
class RecordParser {
 public:
  // `file` is the whole of the file, into which copied code points.
  RecordParser(Recording& recording, Bytes file) : recording_(recording), file_(file) {}

  Events& events() { return events_; }
  AuxCollector& aux() { return aux_; }

  // A damaged record is counted and skipped. `body` must outlive the recording.
  void parse(const RecordHeader& header, Bytes body);
  void parse_feature(std::uint64_t bit, Bytes body);
  // Whether parse() keeps views into the body of such a record.
  bool keeps_views(RecordType type) const;
  void finish();

 private:
  void parse_kernel_record(const RecordHeader& header, Bytes body);
  void parse_tool_record(const RecordHeader& header, Cursor in);
  void parse_mapping(const RecordHeader& header, Cursor in, Origin origin);
  void parse_switch(const RecordHeader& header, Cursor in, const Origin& origin);
  void parse_sample(Bytes body);
  void parse_id_index(Cursor in);
  void parse_private(Cursor in);
  void parse_build_id(const RecordHeader& header, Cursor in);
  void parse_bpf_programs(Cursor in);
  void parse_feature_body(Feature feature, Cursor in);
  std::optional<CopiedCode> copied_code(const MmapBody& mapping, std::uint64_t record) const;
  void add(const Origin& origin, decltype(Change::what) what, bool kernel = false);
  void add_guest_clocks();

  Recording& recording_;
  Bytes file_;
  Events events_;
  AuxCollector aux_;
  std::array<std::uint64_t, 128> counts_{};  // by type; the last is for all later ones
  bool samples_matter_ = false;
  std::size_t events_seen_ = 0;
  std::size_t threads_ = 0;
  std::uint64_t lost_ = 0;
  std::uint64_t damaged_ = 0;
};

}  // namespace hwtrace::recording::perf
