#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/helper_process.h"
#include "base/mapped_file.h"
#include "base/temporary_folder.h"
#include "base/text.h"
#include "base/write_all.h"
#include "pt/sync.h"
#include "recording/limits.h"
#include "recording/readers.h"

namespace hwtrace::recording {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::size_t spool_chunk_size = 1 << 20;

Bytes keep_mapped(Recording& recording, std::shared_ptr<const MappedFile> file) {
  const Bytes bytes = file->bytes();
  recording.file_bytes += bytes.size();
  recording.storage.push_back(std::move(file));
  return bytes;
}

// Decoding seeks, so what comes through a pipe goes to a temporary file first.
Bytes load_descriptor(Recording& recording, int fd) {
  struct stat status{};
  if (::fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && ::lseek(fd, 0, SEEK_CUR) == 0) {
    return keep_mapped(recording, std::make_shared<const MappedFile>(fd, recording.name));
  }
  if (::isatty(fd) != 0) fail("{} is a terminal; name a recording, or pipe one in", recording.name);
  const UniqueFd spool = nameless_temporary_file();
  if (!spool)
    fail_errno("cannot create a temporary copy of {} (TMPDIR chooses its folder)", recording.name);
  std::vector<char> chunk(spool_chunk_size);
  while (const ssize_t size = receive(fd, chunk.data(), chunk.size())) {
    if (size < 0) fail_errno("cannot read {}", recording.name);
    if (!write_all(spool.get(), {chunk.data(), static_cast<std::size_t>(size)})) {
      fail_errno("cannot keep a temporary copy of {} (TMPDIR chooses its folder)", recording.name);
    }
  }
  return keep_mapped(recording, std::make_shared<const MappedFile>(spool.get(), recording.name));
}

void refuse_known_foreign(std::string_view content, const std::string& name) {
  if (content.empty()) fail("{} is empty; make a recording with 'hwtrace record -- CMD'", name);
  if (content.starts_with("\177ELF")) {
    fail(
        "{} is a program or a core, not a recording; give it with --elf, or trace it with "
        "'hwtrace record -- CMD'",
        name);
  }
  if (content.starts_with("2ELIFREP")) {
    fail("{} is a perf.data from a big-endian machine, which hwtrace does not read", name);
  }
  for (const auto& [magic, tool] : {std::pair{"\x1f\x8b\x08"sv, "gzip"},
                                    {"\x28\xb5\x2f\xfd"sv, "zstd"},
                                    {"\xfd\x37zXZ"sv, "xz"},
                                    {"BZh91AY"sv, "bzip2"}}) {
    if (content.starts_with(magic)) {
      fail("{} is compressed; pipe it in with '{} -dc FILE | hwtrace COMMAND -'", name, tool);
    }
  }
}

void read_content(Recording& recording, Bytes content, const RawTraceOptions& options,
                  int fd = -1) {
  refuse_known_foreign(as_text(content), recording.name);
  if (is_perf_data(content)) return read_perf_data(recording, content, "", fd);
  Rope trace = unwrap_ring(content, options.wrap, recording.name);
  if (pt::find_psb(trace, 0) < trace.size()) {
    recording.kind = "raw Intel PT";
    add_raw_stream(recording, std::move(trace), -1);
  } else if (!read_bare_perf_records(recording, content) &&
             (content.size() > limit::text_file_bytes ||
              !read_kernel_log(recording, plain_text(content)))) {
    fail(
        "{} is not a recording: it has no perf.data header, no Intel PT sync point (PSB) and no "
        "simple-pt dump",
        recording.name);
  }
}

void read_simple_pt(Recording& recording, const std::string& prefix) {
  read_simple_pt_buffers(recording, prefix);
  read_simple_pt_files(recording, prefix);
}

void read_folder(Recording& recording, const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder / "snapshot.ini", error)) return read_coresight_snapshot(recording, folder);
  if (fs::exists(folder / "data", error)) {
    const Bytes content = load_file(recording, folder / "data");
    refuse_known_foreign(as_text(content), folder / "data");
    if (is_perf_data(content)) return read_perf_data(recording, content, folder);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".sideband" || path.extension() == ".cpuid" ||
        path.filename() == "ptout.0") {
      return read_simple_pt(recording, folder / path.stem());
    }
  }
  fail(
      "{} is a folder with no perf 'data' file, no CoreSight snapshot.ini and no simple-pt "
      "output; name the recording itself",
      recording.name);
}

// simple-pt leaves PREFIX.N for each CPU, and files beside them that also explain a kernel log.
void read_files_beside(Recording& recording, const fs::path& path) {
  const std::string stem = fs::path(path).replace_extension();
  const std::string extension = path.extension();
  const auto cpu = number_from<std::uint16_t>(extension.substr(extension.empty() ? 0 : 1));
  if (recording.kind == "raw Intel PT" && cpu && has_simple_pt_files(stem)) {
    recording.kind = "simple-pt output";
    recording.streams.front().cpu = *cpu;
    read_simple_pt_files(recording, stem);
  } else if (recording.kind == "kernel log") {
    read_simple_pt_files(
        recording, has_simple_pt_files(stem) ? stem : (path.parent_path() / "ptout").string());
  }
}

void read_path(Recording& recording, const fs::path& path, const RawTraceOptions& options) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  const fs::path extension = path.extension();
  if (fs::is_directory(status)) {
    read_folder(recording, path);
  } else if (fs::is_fifo(status)) {
    const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd) fail_errno("cannot open {}", recording.name);
    read_content(recording, load_descriptor(recording, fd.get()), options);
  } else if (!fs::exists(status) && has_simple_pt_files(path)) {
    read_simple_pt(recording, path);
  } else if (fs::exists(status) && path.filename() == "snapshot.ini") {
    read_coresight_snapshot(recording, fs::absolute(path).parent_path());
  } else if (fs::exists(status) &&
             (extension == ".sideband" || extension == ".cpuid" || extension == ".maps")) {
    read_simple_pt(recording, fs::path(path).replace_extension());
  } else if (path.filename() == "data" && fs::exists(path.parent_path() / "kcore_dir", error)) {
    read_folder(recording, fs::absolute(path).parent_path());
  } else {
    const UniqueFd fd = open_regular_file(path);
    recording.paths.push_back(path);
    read_content(recording, load_descriptor(recording, fd.get()), options, fd.get());
    read_files_beside(recording, path);
  }
}

void apply_options(Stream& stream, const RawTraceOptions& options) {
  pt::ClockConfig& clock = stream.pt.clock;
  if (options.cpu) stream.pt.cpu = options.cpu;
  if (!options.filters.empty()) stream.pt.filters = options.filters;
  clock.mtc_period = options.mtc_period.value_or(clock.mtc_period);
  clock.nominal_ratio = options.nominal_ratio.value_or(clock.nominal_ratio);
  clock.tsc_ctc_numerator = options.tsc_ctc_numerator.value_or(clock.tsc_ctc_numerator);
  clock.tsc_ctc_denominator = options.tsc_ctc_denominator.value_or(clock.tsc_ctc_denominator);
}

Recording finished(Recording recording, const RawTraceOptions& options) {
  const bool has_own_clock = recording.kind.starts_with("perf.data");
  if (options.wrap && recording.kind != "raw Intel PT" && recording.kind != "simple-pt output") {
    fail_usage("--wrap is for a raw ring, but {} is {}", recording.name, recording.kind);
  }
  if (options.tsc_hz && !has_own_clock) recording.rate = rate_of(*options.tsc_hz);
  for (Stream& stream : recording.streams) {
    apply_options(stream, options);
    if (!has_own_clock) stream.time = recording.rate;
  }
  recording.sort_sideband();
  return recording;
}

}  // namespace

Bytes load_file(Recording& recording, const std::string& path) {
  recording.paths.push_back(path);
  return keep_mapped(recording, MappedFile::open(path));
}

std::string load_text(Recording& recording, const std::string& path) {
  const auto file = MappedFile::open(path);
  if (file->bytes().size() > limit::text_file_bytes) {
    fail("{} is past the limit of {} bytes for a text file", path, limit::text_file_bytes);
  }
  recording.paths.push_back(path);
  recording.file_bytes += file->bytes().size();
  return plain_text(file->bytes());
}

Recording open(const std::string& path, const RawTraceOptions& options) {
  Recording recording{.name = path == "-" ? "standard input" : path};
  if (path == "-") {
    read_content(recording, load_descriptor(recording, STDIN_FILENO), options);
  } else {
    read_path(recording, path, options);
  }
  return finished(std::move(recording), options);
}

Recording raw_recording(Bytes trace, const RawTraceOptions& options) {
  Recording recording{.name = "the buffer", .kind = "raw Intel PT", .file_bytes = trace.size()};
  add_raw_stream(recording,
                 unwrap_ring(trace, trace.empty() ? std::nullopt : options.wrap, recording.name),
                 -1);
  return finished(std::move(recording), options);
}

Recording open(Bytes content, const std::string& name, const RawTraceOptions& options) {
  Recording recording{.name = name, .file_bytes = content.size()};
  read_content(recording, content, options);
  return finished(std::move(recording), options);
}

}  // namespace hwtrace::recording
