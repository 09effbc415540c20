#include "capture/guest/agent_protocol.h"

#include "capture/wire.h"

namespace hwtrace::capture::guest {
namespace {

constexpr std::size_t frame_header_size = 8;
constexpr std::size_t max_name_size = 4096;
constexpr std::size_t max_build_id_size = 20;
constexpr std::size_t max_poke_size = 4096;

enum FrameKind : std::uint32_t { hello_frame, watermark_frame, file_frame, first_record_frame };

// A Hello's header and the start of its body, by which a reader finds its way into a stream. It is
// put together here so that no program holds it: the stream carries the agent's own file too.
std::string hello_signature() {
  std::string signature(frame_header_size, '\0');
  const std::string_view name = "hwtrace-agent 1\n";
  signature[4] = static_cast<char>(name.size() + sizeof(Ticks));
  return signature.append(name);
}

// A record's frame has the kind `first_record_frame` plus its place here. Add only at the end.
using SentKinds = std::variant<sideband::Fork, sideband::Exit, sideband::Name, sideband::Mapping,
                               sideband::Code, sideband::Switch, sideband::KernelSymbol,
                               sideband::TextPoke, sideband::Lost, sideband::Note>;

template <typename T, typename Kind>
concept Is = std::is_same_v<std::remove_const_t<T>, Kind>;

void frame_fields(auto& wire, Is<Watermark> auto& it) { wire(it.time); }
void frame_fields(auto& wire, Is<FilePart> auto& it) {
  wire(it.path, it.file_size, it.offset, it.bytes);
}
void frame_fields(auto& wire, Is<sideband::Record> auto& it) {
  wire(it.time, it.task.pid, it.task.tid, it.cpu);
}
void frame_fields(auto& wire, Is<sideband::Fork> auto& it) { wire(it.parent_pid, it.parent_tid); }
void frame_fields(auto&, Is<sideband::Exit> auto&) {}
void frame_fields(auto& wire, Is<sideband::Name> auto& it) { wire(it.comm, it.exec); }
void frame_fields(auto& wire, Is<sideband::Mapping> auto& it) {
  wire(it.start, it.size, it.file_offset, it.path, it.build_id, it.kernel);
}
void frame_fields(auto& wire, Is<sideband::Code> auto& it) {
  wire(it.start, it.bytes, it.name, it.kernel);
}
void frame_fields(auto& wire, Is<sideband::Switch> auto& it) {
  wire(it.out, it.preempted, it.other_pid, it.other_tid);
}
void frame_fields(auto& wire, Is<sideband::KernelSymbol> auto& it) {
  wire(it.start, it.size, it.name, it.kind, it.removed);
}
void frame_fields(auto& wire, Is<sideband::TextPoke> auto& it) {
  wire(it.start, it.old_bytes, it.new_bytes);
}
void frame_fields(auto& wire, Is<sideband::Lost> auto& it) { wire(it.count); }
void frame_fields(auto& wire, Is<sideband::Note> auto& it) { wire(it.kind, it.text); }

bool is_sound(const sideband::Name& it) { return it.comm.size() <= max_name_size; }
bool is_sound(const sideband::Mapping& it) {
  return it.path.size() <= max_name_size && it.build_id.size() <= max_build_id_size;
}
bool is_sound(const sideband::Code& it) { return it.name.size() <= max_name_size; }
bool is_sound(const sideband::KernelSymbol& it) { return it.name.size() <= max_name_size; }
bool is_sound(const sideband::TextPoke& it) {
  return it.old_bytes.size() <= max_poke_size && it.new_bytes.size() <= max_poke_size;
}
bool is_sound(const sideband::Note& it) { return it.kind == sideband::NoteKind::kallsyms; }
bool is_sound(const FilePart& it) {
  return it.path.size() <= max_name_size && it.bytes.size() <= max_part_size &&
         it.file_size <= max_guest_file_size && it.offset <= it.file_size &&
         it.bytes.size() <= it.file_size - it.offset;
}
bool is_sound(const auto&) { return true; }

template <typename T>
T read_fields(WireReader& wire) {
  T value;
  frame_fields(wire, value);
  if (!is_sound(value)) fail("a frame from the guest's agent is past a limit");
  return value;
}

template <std::size_t Index = 0>
std::optional<Frame> read_record(std::size_t kind, WireReader& wire) {
  if constexpr (Index == std::variant_size_v<SentKinds>) {
    return std::nullopt;
  } else {
    if (kind != Index) return read_record<Index + 1>(kind, wire);
    auto record = read_fields<sideband::Record>(wire);
    record.what = read_fields<std::variant_alternative_t<Index, SentKinds>>(wire);
    return record;
  }
}

std::optional<Frame> read_frame(std::uint32_t kind, Bytes body) {
  WireReader wire(body, "a frame from the guest's agent");
  switch (kind) {
    case hello_frame: {
      std::array<std::uint64_t, 3> words{};
      wire(words[0], words[1], words[2]);
      return Hello{words[2]};
    }
    case watermark_frame:
      return read_fields<Watermark>(wire);
    case file_frame:
      return read_fields<FilePart>(wire);
    default:
      return read_record(kind - first_record_frame, wire);
  }
}

std::vector<std::uint8_t> framed(std::uint32_t kind, const auto&... parts) {
  WireWriter body;
  (frame_fields(body, parts), ...);
  WireWriter frame;
  frame(kind, body.bytes());
  return frame.bytes();
}

std::vector<std::uint8_t> encoded(const Hello& hello) {
  const std::string signature = hello_signature();
  std::vector<std::uint8_t> bytes(signature.begin(), signature.end());
  std::ranges::copy(bytes_of(hello.time), std::back_inserter(bytes));
  return bytes;
}
std::vector<std::uint8_t> encoded(const Watermark& it) { return framed(watermark_frame, it); }
std::vector<std::uint8_t> encoded(const FilePart& it) { return framed(file_frame, it); }
std::vector<std::uint8_t> encoded(const sideband::Record& record) {
  return std::visit(
      [&]<typename Kind>(const Kind& what) -> std::vector<std::uint8_t> {
        if constexpr (std::is_constructible_v<SentKinds, std::in_place_type_t<Kind>>) {
          return framed(first_record_frame + SentKinds(std::in_place_type<Kind>).index(), record,
                        what);
        }
        return {};
      },
      record.what);
}

}  // namespace

std::vector<std::uint8_t> encode_frame(const Frame& frame) {
  return std::visit([](const auto& content) { return encoded(content); }, frame);
}

void FrameReader::append(Bytes bytes) {
  buffer_.erase(buffer_.begin(), buffer_.begin() + std::exchange(used_, 0));
  buffer_.append_range(bytes);
}

bool FrameReader::find_hello() {
  const std::size_t found = as_text(buffer_).find(hello_signature(), used_);
  in_step_ = found != std::string_view::npos;
  const std::size_t possible_start =
      buffer_.size() - std::min(buffer_.size(), hello_signature().size());
  used_ = in_step_ ? found : std::max(used_, possible_start);
  return in_step_;
}

std::optional<Frame> FrameReader::next() {
  while ((in_step_ || find_hello()) && buffer_.size() - used_ >= frame_header_size) {
    Cursor cursor(Bytes(buffer_).subspan(used_), "the guest agent's stream");
    const auto kind = cursor.read<std::uint32_t>();
    const auto size = cursor.read<std::uint32_t>();
    if (size <= max_frame_size && size > cursor.remaining()) break;
    in_step_ = false;
    if (size > max_frame_size) fail("a frame from the guest's agent claims {} bytes", size);
    std::optional<Frame> frame = read_frame(kind, cursor.take(size));
    in_step_ = true;
    used_ += frame_header_size + size;
    if (frame) return frame;
  }
  return std::nullopt;
}

std::size_t FrameReader::last_hello(Bytes bytes) {
  const std::size_t found = as_text(bytes).rfind(hello_signature());
  return found == std::string_view::npos ? 0 : found;
}

}  // namespace hwtrace::capture::guest
