// The containers of perf records: file, pipe, directory, and zstd inside any of them.

#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <filesystem>
#include <memory_resource>

#include "base/text.h"
#include "recording/limits.h"
#include "recording/perf_records.h"
#include "recording/readers.h"

namespace hwtrace::recording {
namespace perf {
namespace {

constexpr std::size_t expansion_buffer_size = 256 << 10;
constexpr std::uint32_t highest_plausible_type = 1023;

bool is_plausible(const RecordHeader& header) {
  const auto type = static_cast<std::uint32_t>(header.type);
  return header.size >= sizeof header && type != 0 && type <= highest_plausible_type;
}

// All compressed records of a file continue one zstd stream, whose output is records again.
class Expander {
 public:
  Expander(Recording& recording, RecordParser& parser) : parser_(parser) {
    recording.storage.push_back(kept_);
  }

  // Returns false if the stream is damaged.
  bool expand(Bytes compressed) {
    if (stream_ == nullptr) {
      stream_.reset(ZSTD_createDStream());
      buffer_.resize(expansion_buffer_size);
    }
    allowed_ += compressed.size() * limit::expansion;
    ZSTD_inBuffer in{compressed.data(), compressed.size(), 0};
    for (bool full = true; full || in.pos < in.size;) {
      ZSTD_outBuffer out{buffer_.data(), buffer_.size(), held_};
      if (ZSTD_isError(ZSTD_decompressStream(stream_.get(), &out, &in)) != 0) return false;
      if (out.pos - held_ > allowed_) {
        throw LimitError(
            fmt::format("its compressed records expand past the limit of {} times their size",
                        limit::expansion));
      }
      allowed_ -= out.pos - held_;
      held_ = out.pos;
      full = out.pos == out.size;
      if (!parse_whole_records()) return false;
    }
    return true;
  }

 private:
  bool parse_whole_records() {
    Bytes rest = Bytes(buffer_).first(held_);
    while (rest.size() >= sizeof(RecordHeader)) {
      const auto header = load<RecordHeader>(rest.data());
      if (!is_plausible(header)) return false;
      if (header.size > rest.size()) break;
      const Bytes body = rest.first(header.size).subspan(sizeof header);
      parser_.parse(header, parser_.keeps_views(header.type) ? keep(body) : body);
      rest = rest.subspan(header.size);
    }
    std::memmove(buffer_.data(), rest.data(), held_ = rest.size());
    return true;
  }

  Bytes keep(Bytes body) {
    if (body.empty()) return {};
    auto* copy = static_cast<std::uint8_t*>(kept_->allocate(body.size(), 1));
    std::ranges::copy(body, copy);
    return {copy, body.size()};
  }

  RecordParser& parser_;
  std::unique_ptr<ZSTD_DStream, decltype(&ZSTD_freeDStream)> stream_{nullptr, ZSTD_freeDStream};
  std::vector<std::uint8_t> buffer_;
  std::size_t held_ = 0;
  std::uint64_t allowed_ = limit::expansion_allowance;
  std::shared_ptr<std::pmr::monotonic_buffer_resource> kept_ =
      std::make_shared<std::pmr::monotonic_buffer_resource>();
};

enum class Ending : std::uint8_t { whole, cut, damaged };

struct Scan {
  Ending ending = Ending::whole;
  std::uint64_t end = 0;  // of the last whole record
};

// How many bytes follow a record outside its own size.
std::uint64_t payload_size(const RecordHeader& header, Bytes body) {
  if (header.type == RecordType::auxtrace && body.size() >= sizeof(AuxtraceBody)) {
    return load<AuxtraceBody>(body.data()).size;
  }
  return header.type == RecordType::tracing_data && body.size() >= 4
             ? load<std::uint32_t>(body.data())
             : 0;
}

Bytes compressed_part(const RecordHeader& header, Bytes body) {
  if (header.type == RecordType::compressed) return body;
  if (header.type != RecordType::compressed2 || body.size() < 8) return {};
  return body.subspan(8,
                      std::min<std::uint64_t>(load<std::uint64_t>(body.data()), body.size() - 8));
}

// Copies the few records that follow each long piece of trace. To map their page for them would
// take many times as long, and be most of the time that it takes to open a recording.
class Peephole {
 public:
  Peephole() = default;
  // The records begin at `offset` in the file.
  Peephole(int fd, std::uint64_t offset) : fd_(fd), offset_(offset) {}

  void move_to(std::uint64_t at) {
    at_ = at;
    size_ = std::max<ssize_t>(
        ::pread(fd_, copy_.data(), copy_.size(), static_cast<off_t>(offset_ + at)), 0);
  }
  // data.subspan(at, size), or a copy of it that lasts until the next move.
  Bytes view(Bytes data, std::uint64_t at, std::size_t size) const {
    return at + size <= at_ + size_ ? Bytes(copy_).subspan(at - at_, size) : data.subspan(at, size);
  }

 private:
  int fd_ = -1;
  std::uint64_t offset_ = 0;
  std::uint64_t at_ = 0;
  std::size_t size_ = 0;
  std::array<std::uint8_t, 256> copy_ = {};
};

Scan scan_records(Recording& recording, RecordParser& parser, Bytes data, Peephole peephole = {}) {
  constexpr std::uint64_t long_payload = 32 << 10;
  Expander expander(recording, parser);
  std::uint64_t at = 0;
  while (at < data.size()) {
    Bytes rest = data.subspan(at);
    if (rest.size() < sizeof(RecordHeader)) return {Ending::cut, at};
    const auto header = load<RecordHeader>(peephole.view(data, at, sizeof(RecordHeader)).data());
    if (!is_plausible(header)) return {Ending::damaged, at};
    if (header.size > rest.size()) return {Ending::cut, at};
    const Bytes body = (parser.keeps_views(header.type) ? rest.first(header.size)
                                                        : peephole.view(data, at, header.size))
                           .subspan(sizeof header);
    rest = rest.subspan(header.size);
    const std::uint64_t payload = payload_size(header, body);
    parser.parse(header, body);
    if (header.type == RecordType::auxtrace && payload != 0) {
      parser.aux().add_trace(load<AuxtraceBody>(body.data()),
                             rest.first(std::min<std::uint64_t>(payload, rest.size())));
    }
    if (payload > rest.size()) return {Ending::cut, at};
    const Bytes compressed = compressed_part(header, body);
    if (!compressed.empty() && !expander.expand(compressed)) return {Ending::damaged, at};
    at += header.size + payload;
    if (payload >= long_payload) peephole.move_to(at);
  }
  return {Ending::whole, at};
}

void report_ending(Recording& recording, RecordParser& parser, Ending ending,
                   std::uint64_t offset) {
  if (ending == Ending::whole) return;
  parser.aux().note_cut();
  recording.warnings.push_back(
      fmt::format(ending == Ending::cut
                      ? fmt::runtime("{} is cut short; only its records up to byte {} were read")
                      : fmt::runtime("{} is damaged; only its records up to byte {} were read"),
                  recording.name, offset));
}

std::optional<Bytes> section_of(Bytes file, const Section& section) {
  if (section.offset > file.size() || section.size > file.size() - section.offset)
    return std::nullopt;
  return file.subspan(section.offset, section.size);
}

void read_attrs(Bytes file, const FileHeader& header, Events& events) {
  constexpr std::size_t smallest_attr = 64;
  const auto attrs = section_of(file, header.attrs);
  if (!attrs) fail("it is cut short before its first record");
  if (header.attr_entry_size < smallest_attr + sizeof(Section)) fail("its header is damaged");
  std::uint64_t id_bytes = 0;
  for (Cursor in(*attrs, "its list of events"); !in.at_end();) {
    const Bytes attr = in.take(header.attr_entry_size - sizeof(Section));
    const Bytes ids = section_of(file, in.read<Section>()).value_or(Bytes{});
    if ((id_bytes += ids.size()) > file.size()) fail("its list of events is damaged");
    events.add(attr, ids);
  }
}

// Returns whether all of them are there.
bool read_features(Bytes file, const FileHeader& header, RecordParser& parser) {
  Section entry{header.data.offset + header.data.size, sizeof(Section)};
  bool whole = true;
  for (unsigned bit = 0; bit < 256; ++bit) {
    if (!(header.features[bit / 64] >> bit % 64 & 1)) continue;
    const auto place = section_of(file, entry);
    const auto body = place ? section_of(file, load<Section>(place->data())) : std::nullopt;
    if (body) parser.parse_feature(bit, *body);
    whole &= body.has_value();
    entry.offset += sizeof(Section);
  }
  return whole;
}

void read_file_form(Recording& recording, RecordParser& parser, Bytes file, int fd) {
  const auto header = Cursor(file, "its header").read<FileHeader>();
  read_attrs(file, header, parser.events());
  if (header.data.offset > file.size()) fail("it is cut short before its first record");
  const auto whole = section_of(file, header.data);
  const bool finished = header.data.size != 0;
  const Scan scan =
      scan_records(recording, parser, finished && whole ? *whole : file.subspan(header.data.offset),
                   {fd, header.data.offset});
  if (!finished) {
    if (scan.ending == Ending::cut) parser.aux().note_cut();
    recording.warnings.push_back(fmt::format(
        "{} was not finished by its recorder; its whole records were recovered", recording.name));
    return;
  }
  const Ending ending = !whole                         ? Ending::cut
                        : scan.ending == Ending::whole ? Ending::whole
                                                       : Ending::damaged;
  report_ending(recording, parser, ending, header.data.offset + scan.end);
  if (whole && !read_features(file, header, parser)) {
    recording.warnings.push_back(fmt::format(
        "{} is cut short after its records, so its build ids and CPU model may be missing",
        recording.name));
  }
}

void read_rest_of_folder(Recording& recording, RecordParser& parser,
                         const std::filesystem::path& folder) {
  std::error_code error;
  for (unsigned part = 0;; ++part) {
    const std::string path = folder / fmt::format("data.{}", part);
    if (!std::filesystem::exists(path, error)) break;
    const Scan scan = scan_records(recording, parser, load_file(recording, path));
    report_ending(recording, parser, scan.ending, scan.end);
  }
  constexpr std::string_view guest_prefix = "kcore_dir__";
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const auto machine = name == "kcore_dir" ? 0
                         : name.starts_with(guest_prefix)
                             ? number_from<std::int32_t>(name.substr(guest_prefix.size()))
                             : std::nullopt;
    if (machine) recording.machines[*machine].kernel_folder = entry.path();
  }
}

}  // namespace
}  // namespace perf

bool is_perf_data(Bytes content) {
  const std::string_view magic = as_text(bytes_of(perf::file_magic));
  return !content.empty() && magic.starts_with(as_text(content).substr(0, magic.size()));
}

void read_perf_data(Recording& recording, Bytes content, const std::string& folder, int fd) try {
  perf::RecordParser parser(recording, content);
  const auto [magic, header_size] =
      Cursor(content, "its header").read<std::array<std::uint64_t, 2>>();
  if (header_size == perf::pipe_header_size) {
    recording.kind = "perf.data, pipe form";
    const perf::Scan scan = perf::scan_records(recording, parser, content.subspan(header_size));
    perf::report_ending(recording, parser, scan.ending, header_size + scan.end);
  } else {
    recording.kind = folder.empty() ? "perf.data" : "perf.data, directory form";
    perf::read_file_form(recording, parser, content, fd);
  }
  if (!folder.empty()) perf::read_rest_of_folder(recording, parser, folder);
  parser.finish();
} catch (const Error& error) {
  fail("cannot read {}: {}", recording.name, error.what());
}

bool read_bare_perf_records(Recording& recording, Bytes content) {
  for (Bytes rest = content; !rest.empty();) {
    if (rest.size() < sizeof(perf::RecordHeader)) return false;
    const auto header = load<perf::RecordHeader>(rest.data());
    if (!perf::is_plausible(header) || header.type > perf::RecordType::compressed2 ||
        header.size > rest.size()) {
      return false;
    }
    rest = rest.subspan(header.size);
  }
  perf::RecordParser parser(recording, content);
  perf::scan_records(recording, parser, content);
  parser.finish();
  recording.kind = "bare perf records";
  recording.why_no_trace =
      "it is sideband alone; open the raw trace that goes with it, or record one with 'hwtrace "
      "record -- CMD'";
  return true;
}

}  // namespace hwtrace::recording
