#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/rope.h"
#include "hwtrace/read_options.h"
#include "hwtrace/trace_format.h"
#include "pt/config.h"
#include "recording/sideband.h"

namespace hwtrace::recording {

enum class Protocol : std::uint8_t { intel_pt, coresight };

// A CoreSight trace source.
struct TraceUnit {
  enum class Kind : std::uint8_t { etm3, ptm, etm4, ete };

  Kind kind = Kind::etm4;
  std::int32_t cpu = -1;
  std::uint8_t trace_id = 0;
  bool has_virtual_time = false;       // its time stamps count the timer that perf's clock does
  bool is_microcontroller = false;     // of Arm's M profile
  std::uint32_t config = 0;            // TRCCONFIGR, or ETMCR
  std::array<std::uint32_t, 14> id{};  // TRCIDRn; before ETMv4, ETMIDR and ETMCCER
  std::uint32_t architecture = 0;      // TRCDEVARCH
};

// A stretch of a CoreSight stream that a fresh decoder reads.
struct Burst {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  bool framed = true;     // 16-byte frames that mix trace ids, else one unit's bare bytes
  std::int32_t cpu = -1;  // where known
  std::int32_t tid = -1;
  Nanoseconds time = 0;  // when it was collected
};

struct CoreSightLayout {
  std::shared_ptr<const std::vector<TraceUnit>> units;  // those to decode
  std::vector<Burst> bursts;
};

// The trace of one thread, CPU or vCPU, oldest byte first, with no byte repeated.
struct Stream {
  Protocol protocol = Protocol::intel_pt;
  std::int32_t machine = 0;  // not 0 if it was recorded inside a guest; `cpu` is then a vCPU
  std::int32_t cpu = -1;     // -1 in a per-thread stream
  std::int32_t tid = -1;     // -1 in a per-CPU stream
  Rope bytes;
  std::vector<std::uint64_t> losses;  // ascending offsets in `bytes` before which data is missing
  Ticks reference = 0;  // a TSC value near the trace, for the top byte that TSC packets lack
  TickRate time;
  bool timed = false;  // it has time stamps, on the same clock as the sideband
  pt::TraceConfig pt;
  CoreSightLayout coresight;
};

// A guest's time stamp counter is the host's times `scale`, plus `offset`.
struct GuestClock {
  std::int32_t machine = 0;
  std::int32_t host_tid = -1;  // of one vCPU; -1 for all
  std::int64_t offset = 0;
  double scale = 1;

  Ticks host_ticks(Ticks guest) const;
};

// What is known of the host or of one guest.
struct MachineFacts {
  std::string_view hostname;
  std::string_view os_release;
  std::string kernel_folder;  // with kcore, kallsyms and modules; empty if there is none
  std::map<Address, Bytes> bpf_code;
};

struct Recording {
  std::string name;  // for messages
  std::string kind;  // "perf.data", "raw Intel PT"...
  std::vector<Stream> streams;
  std::string why_no_trace;           // set if there is no stream
  std::vector<std::string> warnings;  // what is wrong with it though it opened

  // Each in time order.
  std::vector<Change> changes;
  std::vector<Switch> switches;
  std::vector<Note> notes;

  std::vector<PrivateRecord> private_records;  // in the file's order
  std::vector<BuildId> build_ids;
  std::vector<StoredFile> files;
  std::vector<GuestClock> guest_clocks;
  std::map<std::int32_t, MachineFacts> machines;  // 0 is the host
  std::map<std::int32_t, std::int32_t> pids;      // by tid, of streams' threads
  // Where threads are not known, but page tables are: the pid that `changes` use for each CR3.
  std::map<Address, std::int32_t> page_tables;
  std::map<std::int32_t, std::int32_t> real_pids;  // for those, what the system called them
  // Memory dumps that are the whole of what a CPU could run, by CPU.
  std::multimap<std::int32_t, CopiedCode> dumps;

  bool traces_kernel = true;  // false only if known
  TickRate rate;
  std::string_view architecture;
  std::string_view cpu_description;
  std::vector<std::string_view> command_line;
  std::map<std::uint32_t, std::uint64_t> record_counts;  // of a perf.data, by type
  std::vector<std::string> paths;                        // of the files that it was read from
  std::uint64_t file_bytes = 0;

  std::vector<std::shared_ptr<const void>> storage;  // owns what the views point into

  // Gives `text` the lifetime of this recording.
  std::string_view keep(std::string text);
  // The last note of a kind, or null.
  const Note* note(NoteKind wanted) const;
  void sort_sideband();
};

// Recognises the kind of `path` from its content. "-" is standard input.
Recording open(const std::string& path, const RawTraceOptions& options = {});
// The same for a file's content, which must outlive the result. No file beside it is read.
Recording open(Bytes content, const std::string& name, const RawTraceOptions& options = {});

// One stream of Intel PT, which may be empty, with what `options` say of its unit.
Recording raw_recording(Bytes trace, const RawTraceOptions& options);

// Adds a guest's own recording, or only its clock if `guest.path` is empty.
void add_guest(Recording& host, const GuestFile& guest);

// "MMAP2", "AUXTRACE"...
std::string record_name(std::uint32_t type);

}  // namespace hwtrace::recording
