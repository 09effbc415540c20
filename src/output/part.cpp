#include "output/part.h"

#include <zlib.h>

#include <algorithm>

#include "base/cursor.h"
#include "output/source_files.h"
#include "output/text_buffer.h"

// After its first line a part is a row of little-endian values, and ends with their CRC-32. Lists
// and strings begin with their length. transfer() gives the order, for writing and for reading.
namespace hwtrace::output {
namespace {

using analysis::CallTree;
using analysis::Counts;
using analysis::Profile;

constexpr std::string_view part_title = "hwtrace part ";
constexpr std::string_view part_first_line = "hwtrace part 1\n";

std::uint32_t checksum(std::uint32_t before, std::string_view bytes) {
  return crc32_z(before, text_bytes(bytes).data(), bytes.size());
}

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <typename T, typename Wanted>
concept Is = std::is_same_v<std::remove_const_t<T>, Wanted>;

void transfer(auto& io, Is<Part::Shard> auto& it) { io(it.recording, it.count, it.number); }
void transfer(auto& io, Is<GapTotal> auto& it) { io(it.reason, it.count, it.address, it.advice); }
void transfer(auto& io, Is<Counts::Module> auto& it) {
  io(it.path, it.build_id, it.base, it.function_count);
}
void transfer(auto& io, Is<Counts::Function> auto& it) { io(it.module, it.start, it.name); }
void transfer(auto& io, Is<Counts::Block> auto& it) {
  io(it.module, it.start, it.function, it.sizes, it.kind, it.isa, it.count);
}
void transfer(auto& io, Is<Counts::Edge> auto& it) {
  io(it.module, it.from, it.to_module, it.to, it.kind, it.taken, it.count);
}
void transfer(auto& io, Is<analysis::Cost> auto& it) { io(it.time, it.instructions); }
void transfer(auto& io, Is<Profile::Function> auto& it) { io(it.name, it.module, it.start); }
void transfer(auto& io, Is<Profile::GuestRuns> auto& it) { io(it.exits, it.in_guest, it.in_host); }
void transfer(auto& io, Is<CallTree::Node> auto& it) {
  io(it.parent, it.function, it.calls, it.self);
}
void transfer(auto& io, Is<Profile> auto& it) {
  io(it.timed, it.functions, it.tree.nodes, it.threads, it.guests);
}
void transfer(auto& io, Is<Part> auto& it) {
  io(it.is_profile, it.shards, it.findings.decoded, it.findings.gaps, it.findings.notes,
     it.counts.modules, it.counts.functions, it.counts.blocks, it.counts.edges, it.stacks);
}

class PartWriter {
 public:
  explicit PartWriter(Output& out) : out_(out) { bytes_.add(part_first_line); }

  void operator()(const auto&... values) { (add(values), ...); }

  void finish() {
    flush();
    out_.write(as_text(bytes_of(checksum_)));
  }

 private:
  template <typename T>
  void add(const T& value) {
    if constexpr (Scalar<T>) {
      bytes_.add(as_text(bytes_of(value)));
    } else if constexpr (requires { value.size(); }) {
      add(std::uint64_t{value.size()});
      for (const auto& item : value) add(item);
      if (bytes_.size() >= chunk_size) flush();
    } else if constexpr (requires { value.second; }) {
      (*this)(value.first, value.second);
    } else if constexpr (requires { value.has_value(); }) {
      add(value.has_value());
      if (value) add(*value);
    } else {
      transfer(*this, value);
      if (bytes_.size() >= chunk_size) flush();
    }
  }

  void flush() {
    checksum_ = checksum(checksum_, bytes_.view());
    out_.write(bytes_.view());
    bytes_.clear();
  }

  Output& out_;
  TextBuffer bytes_;
  std::uint32_t checksum_ = 0;
};

class PartReader {
 public:
  explicit PartReader(Cursor in) : in_(in) {}

  void operator()(auto&... values) { (take(values), ...); }

 private:
  void take(bool& value) { value = in_.read<std::uint8_t>() != 0; }

  template <typename T>
  void take(T& value) {
    if constexpr (Scalar<T>) {
      value = in_.read<T>();
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (auto left = in_.read<std::uint64_t>(); left != 0; --left) {
        typename T::key_type key;
        take(key);
        take(value[key]);
      }
    } else if constexpr (requires { value.size(); }) {
      value.clear();
      for (auto left = in_.read<std::uint64_t>(); left != 0; --left) {
        value.push_back({});
        take(value.back());
      }
    } else if constexpr (requires { value.has_value(); }) {
      if (in_.read<std::uint8_t>() != 0) take(value.emplace());
    } else {
      transfer(*this, value);
    }
  }

  Cursor in_;
};

bool is_plain_text(std::string_view text) { return printable_source(text) == text; }

bool is_sound(const Counts& counts) {
  const auto is_module = [&](std::uint32_t number) { return number < counts.modules.size(); };
  return std::ranges::all_of(counts.functions, is_module, &Counts::Function::module) &&
         std::ranges::all_of(counts.blocks,
                             [&](const Counts::Block& block) {
                               return is_module(block.module) &&
                                      block.function < counts.functions.size() &&
                                      !block.sizes.empty() && block.isa <= Isa::t32;
                             }) &&
         std::ranges::all_of(counts.edges, [&](const Counts::Edge& edge) {
           return is_module(edge.module) && is_module(edge.to_module);
         });
}

bool is_sound(const Profile& profile) {
  const auto& nodes = profile.tree.nodes;
  for (std::size_t node = 1; node < nodes.size(); ++node) {
    if (nodes[node].parent >= node || nodes[node].function >= profile.functions.size())
      return false;
  }
  const auto has_plain_title = [](const auto& entry) { return is_plain_text(entry.first); };
  return std::ranges::all_of(profile.threads, has_plain_title) &&
         std::ranges::all_of(profile.guests, has_plain_title);
}

bool is_sound(const Part& part) {
  return is_sound(part.counts) && (!part.stacks || is_sound(*part.stacks)) &&
         std::ranges::all_of(part.findings.notes, is_plain_text) &&
         std::ranges::all_of(part.findings.gaps, is_plain_text, &GapTotal::advice) &&
         std::ranges::all_of(part.shards, [](const Part::Shard& shard) {
           return shard.number >= 1 && shard.number <= shard.count;
         });
}

}  // namespace

void write_part(const Part& part, Output& out) {
  PartWriter writer(out);
  writer(part);
  writer.finish();
}

Part read_part(Bytes bytes, const std::string& name) {
  const std::string_view text = as_text(bytes);
  if (!text.starts_with(part_title)) {
    fail(
        "{} is not a part; make one with 'hwtrace coverage --format part' or 'hwtrace profile "
        "--format part'",
        name);
  }
  if (!text.starts_with(part_first_line))
    fail("{} was written by a later hwtrace; merge it with that one", name);
  const std::size_t size = text.size() - sizeof(std::uint32_t);
  if (size < part_first_line.size()) fail("{} is cut short; run its shard again", name);
  Part read;
  PartReader(Cursor(bytes.first(size).subspan(part_first_line.size()), name))(read);
  if (!is_sound(read) || checksum(0, text.substr(0, size)) != load<std::uint32_t>(&text[size])) {
    fail("{} is damaged; run its shard again", name);
  }
  // Adding sorts and indexes what was read.
  Part part{read.is_profile, std::move(read.shards), std::move(read.findings)};
  part.counts.add(std::move(read.counts));
  if (read.stacks) part.stacks.emplace().add(*read.stacks);
  return part;
}

}  // namespace hwtrace::output
