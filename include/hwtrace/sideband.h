#pragma once

#include <string>
#include <variant>
#include <vector>

#include "hwtrace/types.h"

// What a decoder must know besides the trace: threads, mappings, switches and guests.
namespace hwtrace::sideband {

struct Task {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::int32_t machine = 0;  // in a guest, the VM's host pid or domain id
  std::int32_t vcpu = -1;    // in a guest
};

// The task is new. In another process than its parent, it starts with a copy of the mappings.
struct Fork {
  std::int32_t parent_pid = -1;
  std::int32_t parent_tid = -1;
};

struct Exit {};

struct Name {
  std::string comm;
  bool exec = false;  // a new program: all earlier mappings are gone
};

// Executable memory. It replaces whatever it overlaps.
struct Mapping {
  Address start = 0;
  std::uint64_t size = 0;
  std::uint64_t file_offset = 0;
  std::string path;
  std::vector<std::uint8_t> build_id;
  bool kernel = false;
};

// Code that has no file, from this time on. It is copied into the recording, once for each
// distinct content, and replaces whatever it overlaps.
struct Code {
  Address start = 0;
  std::vector<std::uint8_t> bytes;
  std::string name;  // "[vdso]", "//anon", the path of a deleted file
  bool kernel = false;
};

// The task starts or stops running on the record's CPU, or in a guest on its vCPU.
struct Switch {
  bool out = false;
  bool preempted = false;
  std::int32_t other_pid = -1;  // the next task if `out`, else the previous one
  std::int32_t other_tid = -1;
};

// The task was running on the record's CPU when tracing began there.
struct TraceStart {};

// The task, a host thread, runs this vCPU. It comes before any record of that guest.
struct VirtualCpu {
  std::int32_t machine = 0;
  std::int32_t vcpu = 0;
};

struct KernelSymbol {
  Address start = 0;
  std::uint32_t size = 0;
  std::string name;
  std::uint16_t kind = 1;  // 1 BPF, 2 other code outside the kernel's image
  bool removed = false;
};

struct TextPoke {
  Address start = 0;
  std::vector<std::uint8_t> old_bytes;
  std::vector<std::uint8_t> new_bytes;
};

// The CoreSight trace id of the record's CPU, as the kernel reports it.
struct HardwareId {
  std::uint64_t value = 0;
};

// Sideband records were dropped.
struct Lost {
  std::uint64_t count = 0;
};

// Recordings store these numbers.
enum class NoteKind : std::uint16_t {
  source = 1,         // text: its name
  slowed = 2,         // text: why times are longer than in an untraced run
  untraced = 4,       // the task runs on untraced; text: why
  crash = 5,          // value: the signal that killed the task
  snapshot = 6,       // text: what triggered it
  stopped_early = 7,  // text: why tracing ended before the target did
  exit_status = 8,    // value: the command's, or 128 + signal
  remark = 9,         // text: anything else that a reader should be told
  kallsyms = 10,      // text: whole lines of the kallsyms of the task's machine; more may follow
  guest_clock = 11,   // of the vCPU that the task runs. value: TSC offset; text: scale, if not 1
  cr3_mappings = 12,  // text: whole lines in the form of simple-pt's ptout.sideband
};

struct Note {
  NoteKind kind = NoteKind::remark;
  std::uint64_t value = 0;
  std::string text;
};

// What only a reader that knows `kind` understands. Kinds from 32768 on are free for any source.
struct Private {
  std::uint16_t kind = 0;
  std::vector<std::uint8_t> body;  // at most 65000 bytes; read back with zeros after it
};

struct Record {
  Nanoseconds time = 0;
  Task task;
  std::variant<Fork, Exit, Name, Mapping, Code, Switch, TraceStart, VirtualCpu, KernelSymbol,
               TextPoke, HardwareId, Lost, Note, Private>
      what;
  std::int32_t cpu = -1;  // the host's; needed where buffers are per CPU
};

}  // namespace hwtrace::sideband
