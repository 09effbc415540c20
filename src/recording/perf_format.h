#pragma once

#include <array>
#include <cstdint>

// The layout of perf.data, for the writer and the readers. No struct has hidden padding.
namespace hwtrace::recording::perf {

inline constexpr std::uint64_t file_magic = 0x32454c4946524550;  // "PERFILE2"
inline constexpr std::uint64_t pipe_header_size = 16;

struct Section {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct FileHeader {
  std::uint64_t magic = file_magic;
  std::uint64_t size = 104;
  std::uint64_t attr_entry_size = 0;  // an Attr, then the Section of its ids
  Section attrs;
  Section data;
  Section unused;
  std::array<std::uint64_t, 4> features{};
};

enum class Feature : std::uint8_t {
  build_id = 2,
  hostname = 3,
  os_release = 4,
  version = 5,
  arch = 6,
  cpu_count = 7,
  cpu_description = 8,
  cpuid = 9,
  command_line = 11,
  event_descriptions = 12,
  pmu_mappings = 16,
  auxtrace_index = 18,
  compressed = 27,
};

// perf_event_attr, as far as perf 6.1 accepts it. A file's may be shorter or longer.
struct Attr {
  std::uint32_t type = 0;
  std::uint32_t size = 128;
  std::uint64_t config = 0;
  std::uint64_t sample_period = 0;
  std::uint64_t sample_type = 0;
  std::uint64_t read_format = 0;
  std::uint64_t flags = 0;
  std::array<std::uint64_t, 10> rest{};
};

inline constexpr std::uint32_t software_pmu = 1;
inline constexpr std::uint64_t dummy_event = 9;

namespace attr_flag {
inline constexpr std::uint64_t exclude_user = 1 << 4;
inline constexpr std::uint64_t exclude_kernel = 1 << 5;
inline constexpr std::uint64_t mmap = 1 << 8;
inline constexpr std::uint64_t comm = 1 << 9;
inline constexpr std::uint64_t task = 1 << 13;
inline constexpr std::uint64_t sample_id_all = 1 << 18;
inline constexpr std::uint64_t mmap2 = 1 << 23;
inline constexpr std::uint64_t comm_exec = 1 << 24;
inline constexpr std::uint64_t use_clockid = 1 << 25;
inline constexpr std::uint64_t context_switch = 1 << 26;
}  // namespace attr_flag

namespace sample {
inline constexpr std::uint64_t ip = 1 << 0;
inline constexpr std::uint64_t tid = 1 << 1;
inline constexpr std::uint64_t time = 1 << 2;
inline constexpr std::uint64_t id = 1 << 6;
inline constexpr std::uint64_t cpu = 1 << 7;
inline constexpr std::uint64_t stream_id = 1 << 9;
inline constexpr std::uint64_t identifier = 1 << 16;
inline constexpr std::uint64_t aux = 1 << 20;
}  // namespace sample

enum class RecordType : std::uint32_t {
  mmap = 1,
  lost = 2,
  comm = 3,
  exit = 4,
  fork = 7,
  sample = 9,
  mmap2 = 10,
  aux = 11,
  itrace_start = 12,
  context_switch = 14,
  switch_cpu_wide = 15,
  ksymbol = 17,
  text_poke = 20,
  aux_hardware_id = 21,
  header_attr = 64,  // this and all later types have no trailer
  hwtrace = 65,      // perf no longer uses this type, and skips it in silence
  tracing_data = 66,
  header_build_id = 67,
  finished_round = 68,
  id_index = 69,
  auxtrace_info = 70,
  auxtrace = 71,
  time_conversion = 79,
  header_feature = 80,
  compressed = 81,
  compressed2 = 83,
};

namespace misc {
inline constexpr std::uint16_t mode_mask = 7;
inline constexpr std::uint16_t kernel = 1;
inline constexpr std::uint16_t user = 2;
inline constexpr std::uint16_t guest_kernel = 4;
inline constexpr std::uint16_t guest_user = 5;
inline constexpr std::uint16_t mmap_data = 1 << 13;
inline constexpr std::uint16_t comm_exec = 1 << 13;
inline constexpr std::uint16_t fork_exec = 1 << 13;
inline constexpr std::uint16_t switch_out = 1 << 13;
inline constexpr std::uint16_t switch_preempted = 1 << 14;
inline constexpr std::uint16_t mmap_build_id = 1 << 14;
inline constexpr std::uint16_t build_id_size = 1 << 15;
}  // namespace misc

struct RecordHeader {
  RecordType type{};
  std::uint16_t misc = 0;
  std::uint16_t size = 0;  // with this header
};

// The bodies that follow a RecordHeader.

struct MmapBody {  // then the path; in MMAP2 an Mmap2Extra comes before it
  std::int32_t pid = 0;
  std::int32_t tid = 0;
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t file_offset = 0;
};

struct FileIdentity {
  std::uint32_t major = 0;
  std::uint32_t minor = 0;
  std::uint64_t inode = 0;
  std::uint64_t generation = 0;
};

struct BuildIdIdentity {  // in place of FileIdentity under misc::mmap_build_id
  std::uint8_t size = 0;
  std::array<std::uint8_t, 3> zero{};
  std::array<std::uint8_t, 20> bytes{};
};

struct Mmap2Extra {
  FileIdentity identity;
  std::uint32_t protection = 0;
  std::uint32_t flags = 0;
};

struct TaskIds {  // COMM (then the name), ITRACE_START, SWITCH_CPU_WIDE
  std::int32_t pid = 0;
  std::int32_t tid = 0;
};

struct ForkBody {  // and EXIT
  std::int32_t pid = 0;
  std::int32_t parent_pid = 0;
  std::int32_t tid = 0;
  std::int32_t parent_tid = 0;
  std::uint64_t time = 0;
};

struct AuxBody {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t flags = 0;
};

namespace aux_flag {
inline constexpr std::uint64_t truncated = 1;  // trace is missing after these bytes
inline constexpr std::uint64_t overwrite = 2;
inline constexpr std::uint64_t partial = 4;
inline constexpr std::uint64_t collision = 8;
inline constexpr std::uint64_t unframed = 0x100;
}  // namespace aux_flag

struct KsymbolBody {  // then the name
  std::uint64_t start = 0;
  std::uint32_t size = 0;
  std::uint16_t kind = 0;
  std::uint16_t flags = 0;  // 1: removed
};

struct IdIndexEntry {
  std::uint64_t id = 0;
  std::int64_t index = -1;
  std::int64_t cpu = -1;
  std::int64_t tid = -1;
};

struct IdIndexGuest {
  std::int64_t machine = 0;
  std::int64_t vcpu = -1;
};

struct AuxtraceBody {      // the trace follows, outside the record's size
  std::uint64_t size = 0;  // with the zeros that pad it to a multiple of 8
  std::uint64_t offset = 0;
  std::uint64_t reference = 0;
  std::uint32_t index = 0;
  std::int32_t tid = -1;
  std::int32_t cpu = -1;
  std::uint32_t zero = 0;
};

// The trailer under TID, TIME, CPU and IDENTIFIER, which is what hwtrace writes.
struct Trailer {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::uint64_t time = 0;
  std::int32_t cpu = -1;
  std::uint32_t zero = 0;
  std::uint64_t id = 0;
};

enum class AuxtraceKind : std::uint32_t { intel_pt = 1, intel_bts = 2, cs_etm = 3, arm_spe = 4 };

// The u64 slots of an intel_pt AUXTRACE_INFO.
namespace pt_slot {
enum : std::uint8_t {
  pmu_type,
  time_shift,
  time_multiplier,
  time_zero,
  time_zero_valid,
  tsc_mask,
  no_return_compression_mask,
  switch_source,  // 0 none, 1 the sched_switch tracepoint, 2 SWITCH, 3 SWITCH_CPU_WIDE
  snapshot_mode,
  per_cpu,
  mtc_mask,
  mtc_period_mask,
  tsc_ctc_numerator,
  tsc_ctc_denominator,
  cyc_mask,
  nominal_ratio,
  filter_size,  // the text follows, padded to 8 bytes, and then a slot for Event Trace
  count,
};
}  // namespace pt_slot

inline constexpr std::uint64_t etm3_magic = 0x3030303030303030;
inline constexpr std::uint64_t etm4_magic = 0x4040404040404040;
inline constexpr std::uint64_t ete_magic = 0x5050505050505050;

// hwtrace's own records have RecordType::hwtrace, begin with a PrivateHeader and are padded with
// zeros. A reader skips one of another magic or an unknown kind. A later version of a kind only
// adds fields at its end.

inline constexpr std::uint32_t private_magic = 0x72747768;  // "hwtr"
inline constexpr std::size_t min_private_record_size = 80;  // perf 7 warns of a shorter one

// The kinds from 16 to 31 are in vm_records.h.
enum class PrivateKind : std::uint16_t { note = 1, code = 2, kernel_code = 4 };

struct PrivateHeader {
  std::uint32_t magic = private_magic;
  PrivateKind kind{};
  std::uint16_t version = 1;
};

struct NoteBody {  // then the text
  std::uint64_t time = 0;
  std::uint64_t value = 0;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::int32_t machine = 0;
  std::uint16_t kind = 0;  // a sideband::NoteKind
  std::uint16_t text_size = 0;
};

struct CodeBody {  // then the name, then the code, with nothing between
  std::uint32_t name_size = 0;
  std::uint32_t code_size = 0;
};

struct KernelCodeBody {  // then the code, which holds from `time` on
  std::uint64_t time = 0;
  std::uint64_t start = 0;
  std::int32_t machine = 0;
  std::uint32_t size = 0;
};

// An MMAP2 maps copied code by naming the recording itself, so that perf finds the bytes too. The
// file may have been renamed since, so a reader goes by this inode number instead. `generation` is
// then the file offset of the code record's RecordHeader, and `file_offset` that of the code.
// Code too long for one record is cut into pieces, each with its own MMAP2; a piece's record also
// holds the first 16 bytes of the next, for an instruction that lies across the cut.
inline constexpr std::uint64_t copied_code_inode = 0x65646f63'72747768;  // "hwtrcode"

}  // namespace hwtrace::recording::perf
