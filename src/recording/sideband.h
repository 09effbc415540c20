#pragma once

#include <string_view>
#include <variant>

#include "base/rope.h"
#include "hwtrace/sideband.h"

// Sideband as it is read. The fields are those of hwtrace/sideband.h, but texts and bytes are
// views into the Recording, since one can hold millions of them.
namespace hwtrace::recording {

using sideband::Exit;
using sideband::NoteKind;
using sideband::Task;
using sideband::VirtualCpu;

// The machine of guest records that do not say which guest they are from.
inline constexpr std::int32_t unknown_guest = -1;

struct Fork {
  std::int32_t parent_pid = -1;
  std::int32_t parent_tid = -1;
  bool copies_mappings = true;  // false for a process that was running when recording began
};

struct Name {
  std::string_view comm;
  bool exec = false;
};

struct FileMapping {
  Address start = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  std::string_view path;
  Bytes build_id;
};

struct CopiedCode {
  Address start = 0;
  Bytes bytes;
  std::string_view name;
};

struct KernelSymbol {
  Address start = 0;
  std::uint32_t size = 0;
  std::string_view name;
  bool is_bpf = false;
  bool removed = false;
};

struct TextPoke {
  Address start = 0;
  Bytes old_bytes;
  Bytes new_bytes;
};

// A change to threads or code.
struct Change {
  Nanoseconds time = 0;
  Task task;
  bool kernel = false;  // it concerns the kernel's code
  std::variant<Fork, Exit, Name, FileMapping, CopiedCode, VirtualCpu, KernelSymbol, TextPoke> what;
};

enum class SwitchKind : std::uint8_t {
  in,
  out,
  preempted,    // out, though it could have run on
  trace_start,  // no switch: the task was running when tracing began
};

struct Switch {
  Nanoseconds time = 0;
  Task task;
  std::int32_t cpu = -1;
  std::int32_t next_pid = -1;  // of a switch out, if known
  std::int32_t next_tid = -1;
  SwitchKind kind = SwitchKind::in;
};

struct Note {
  Nanoseconds time = 0;
  Task task;
  NoteKind kind = NoteKind::remark;
  std::uint64_t value = 0;
  std::string_view text;
};

// One of hwtrace's own records, of a kind that another layer interprets.
struct PrivateRecord {
  std::uint16_t kind = 0;
  std::uint16_t version = 0;
  Bytes body;
};

struct BuildId {
  std::int32_t machine = 0;
  std::string_view path;
  Bytes id;
};

// A whole file that travels in the recording.
struct StoredFile {
  std::int32_t machine = 0;
  std::string_view path;
  Rope bytes;
};

}  // namespace hwtrace::recording
