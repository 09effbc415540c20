#include "image/jitdump.h"

#include <unordered_map>

#include "base/cursor.h"

namespace hwtrace::image {
namespace {

constexpr std::uint32_t jitdump_magic = 0x4a695444;

struct JitHeader {
  std::uint32_t magic, version, size, machine, padding, pid;
  std::uint64_t time, flags;
};

struct JitRecord {
  enum Kind : std::uint32_t { load, move } kind;
  std::uint32_t size;
  std::uint64_t time;
};

struct JitLoadBody {  // then the name and the code
  std::uint64_t task, mapped_at, start, size, index;
};

struct JitMoveBody {
  std::uint64_t task, mapped_at, old_start, new_start, size, index;
};

void read_jit_records(Cursor in, std::vector<JitLoad>& loads) {
  std::unordered_map<std::uint64_t, std::size_t> by_index;
  while (!in.at_end()) {
    const auto record = in.read<JitRecord>();
    Cursor body(in.take(record.size - sizeof record), "a jitdump record");
    if (record.kind == JitRecord::load) {
      const auto load = body.read<JitLoadBody>();
      const std::string_view name = Cursor(body).padded_text(body.remaining());
      body.skip(name.size() + 1);
      loads.push_back({record.time, load.start, name, body.take(load.size)});
      by_index[load.index] = loads.size() - 1;
    } else if (record.kind == JitRecord::move) {
      const auto move = body.read<JitMoveBody>();
      const auto known = by_index.find(move.index);
      if (known == by_index.end()) continue;
      const JitLoad original = loads[known->second];
      loads.push_back({record.time, move.new_start, original.name, original.code});
    }
  }
}

}  // namespace

Jitdump read_jitdump(Bytes file) {
  Jitdump dump;
  try {
    Cursor in(file, "a jitdump");
    const auto header = in.read<JitHeader>();
    if (header.magic != jitdump_magic) return dump;
    dump.times_are_ticks = (header.flags & 1) != 0;
    in.skip(header.size - sizeof header);
    read_jit_records(in, dump.loads);
  } catch (const Error&) {
    return dump;  // a runtime that was killed leaves half a record
  }
  return dump;
}

}  // namespace hwtrace::image
