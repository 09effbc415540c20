#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "hwtrace/sideband.h"
#include "hwtrace/trace_format.h"
#include "recording/perf_format.h"

// The parts of a perf.data, as bytes.
namespace hwtrace::recording::perf {

class Builder {
 public:
  Bytes bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }

  template <typename T>
  Builder& put(const T& value) {
    return put_bytes(bytes_of(value));
  }
  Builder& put_bytes(Bytes bytes);
  Builder& put_name(std::string_view text);    // with a NUL, padded to 8 bytes
  Builder& put_string(std::string_view text);  // with its length, as in a feature

  Builder& begin(RecordType type, std::uint16_t misc = 0);
  Builder& begin(PrivateKind kind);
  // Pads the record and sets its size.
  Builder& end();
  Builder& end(const Trailer& trailer);

 private:
  void pad_record();

  std::vector<std::uint8_t> bytes_;
  std::size_t record_start_ = 0;
};

// Each attr has one id, but that of guests has one for each vCPU.
inline constexpr std::uint64_t trace_event_id = 1;
inline constexpr std::uint64_t sideband_event_id = 2;
inline constexpr std::uint64_t first_guest_id = 3;
inline constexpr std::uint64_t max_guest_cpus = 1024;

struct EventDescription {
  std::string name;
  Attr attr;
  std::vector<std::uint64_t> ids;
};

std::vector<EventDescription> events_of(const TraceFormat& format);
// TIME_CONV and AUXTRACE_INFO.
void put_opening_records(Builder& out, const TraceFormat& format, bool snapshots);

// Any record but Code. `id` is that of its trailer, or the one a VirtualCpu declares.
void put_sideband(Builder& out, const sideband::Record& record, std::uint64_t id,
                  bool cpu_wide_switches);
void put_mmap2(Builder& out, const sideband::Record& record, std::uint64_t id,
               const sideband::Mapping& mapping, const FileIdentity& identity = {});

// The feature table for file offset `at`, and the bodies. Sets their bits in `header`.
Builder features_of(const TraceFormat& format, const std::vector<std::string>& command_line,
                    const std::vector<std::uint64_t>& trace_records, std::uint64_t at,
                    FileHeader& header);

}  // namespace hwtrace::recording::perf
