#include "recording/perf_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <climits>

#include "base/fail.h"
#include "recording/perf_builder.h"

namespace hwtrace::recording {
namespace {

constexpr std::size_t code_piece_size = 56 << 10;
constexpr std::size_t code_piece_overlap = 16;
constexpr std::size_t max_code_name = 4095;
constexpr std::size_t max_remembered_copies = 1 << 16;

perf::Trailer trailer_of(const StreamPosition& stream, Nanoseconds time) {
  return {stream.pid, stream.tid, time, stream.cpu, 0, perf::trace_event_id};
}

// Such as /dev/null, which is written in place.
bool is_device(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode)) return false;
  if (S_ISCHR(status.st_mode)) return true;
  fail("cannot record to {}: it is not a regular file; name another with -o", path);
}

void replace_keeping_old(const std::string& fresh, const std::string& path) {
  if (rename(path.c_str(), (path + ".old").c_str()) != 0 && errno != ENOENT) {
    fail_errno("cannot keep the previous recording as {}.old", path);
  }
  if (rename(fresh.c_str(), path.c_str()) != 0) fail_errno("cannot create {}", path);
}

}  // namespace

PerfWriter::PerfWriter(const std::string& path, const TraceFormat& format, bool snapshots)
    : path_(path), format_(format), snapshots_(snapshots) {
  if (is_device(path)) {
    file_.reset(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY));
    if (!file_) fail_errno("cannot open {}", path);
    write_head();
    return;
  }
  std::string fresh = path + ".XXXXXX";
  file_.reset(mkostemp(fresh.data(), O_CLOEXEC));
  if (!file_) fail_errno("cannot create {}", path);
  try {
    write_head();
    replace_keeping_old(fresh, path);
  } catch (const Error&) {
    unlink(fresh.c_str());
    throw;
  }
  std::array<char, PATH_MAX> absolute{};
  if (realpath(path.c_str(), absolute.data()) != nullptr) path_ = absolute.data();
}

void PerfWriter::write(const sideband::Record& record) {
  if (const auto* code = std::get_if<sideband::Code>(&record.what))
    return write_code(record, *code);
  if (const auto* cpu = std::get_if<sideband::VirtualCpu>(&record.what))
    return declare(record, *cpu);
  const bool is_private = std::holds_alternative<sideband::Note>(record.what) ||
                          std::holds_alternative<sideband::Private>(record.what);
  perf::Builder out;
  put_sideband(out, record, is_private ? 0 : id_of(record.task),
               format_.per_cpu && format_.cpu_wide_switches);
  append({out.bytes()});
}

// No FINISHED_ROUND is written. perf then sorts all sideband before it decodes, and so the streams
// may reach the file at any pace.
void PerfWriter::write_trace(StreamPosition& stream, Bytes bytes, Bytes more, Ticks reference) {
  const std::uint64_t size = bytes.size() + more.size();
  if (size == 0) return;
  const std::uint64_t padded = align_up(size, 8);
  const std::uint64_t flags = format_.coresight_unframed ? perf::aux_flag::unframed : 0;
  perf::Builder out;
  out.begin(perf::RecordType::aux)
      .put(snapshots_ ? perf::AuxBody{stream.offset + size, size, flags | perf::aux_flag::overwrite}
                      : perf::AuxBody{stream.offset, size, flags})
      .end(trailer_of(stream, 0));
  const std::uint64_t record_offset = end_ + out.size();
  out.begin(perf::RecordType::auxtrace)
      .put(perf::AuxtraceBody{padded, stream.offset, std::max<Ticks>(reference, 1), stream.index,
                              stream.tid, stream.cpu})
      .end();
  constexpr std::uint64_t zeros = 0;
  append({out.bytes(), bytes, more, bytes_of(zeros).first(padded - size)});
  stream.offset += size;
  if (!format_.coresight_units.empty()) trace_records_.push_back(record_offset);
}

void PerfWriter::write_loss(const StreamPosition& stream, Nanoseconds time) {
  perf::Builder out;
  out.begin(perf::RecordType::aux)
      .put(perf::AuxBody{stream.offset, 0, perf::aux_flag::truncated})
      .end(trailer_of(stream, time));
  append({out.bytes()});
}

// perf refuses feature bits that have no table, so the header goes last.
void PerfWriter::finish(const std::vector<std::string>& command_line) {
  perf::FileHeader header = header_;
  const perf::Builder features = features_of(format_, command_line, trace_records_, end_, header);
  write_at(end_, {features.bytes()});
  write_at(0, {bytes_of(header)});
  end_ += features.size();
}

void PerfWriter::write_head() {
  perf::Builder ids;
  perf::Builder attrs;
  for (const perf::EventDescription& event : perf::events_of(format_)) {
    attrs.put(event.attr).put(perf::Section{sizeof header_ + ids.size(), event.ids.size() * 8});
    for (const std::uint64_t id : event.ids) ids.put(id);
  }
  perf::Builder records;
  put_opening_records(records, format_, snapshots_);
  header_.attr_entry_size = sizeof(perf::Attr) + sizeof(perf::Section);
  header_.attrs = {sizeof header_ + ids.size(), attrs.size()};
  header_.data = {header_.attrs.offset + attrs.size(), records.size()};
  write_at(0, {bytes_of(header_), ids.bytes(), attrs.bytes(), records.bytes()});
  end_ = header_.data.offset + header_.data.size;
}

// Readers ignore what lies beyond the header's data size, so records count only once whole.
void PerfWriter::append(std::initializer_list<Bytes> parts) {
  write_at(end_, parts);
  for (const Bytes part : parts) end_ += part.size();
  header_.data.size = end_ - header_.data.offset;
  write_at(offsetof(perf::FileHeader, data), {bytes_of(header_.data)});
}

void PerfWriter::write_at(std::uint64_t offset, std::initializer_list<Bytes> parts) {
  std::vector<iovec> pieces;
  for (const Bytes part : parts) {
    if (!part.empty()) pieces.push_back({const_cast<std::uint8_t*>(part.data()), part.size()});
  }
  for (std::span rest(pieces); !rest.empty();) {
    const ssize_t written = pwritev(file_.get(), rest.data(), rest.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const int error = errno;
      std::ignore = ftruncate(file_.get(), end_);
      fail_with_errno(error, "cannot write " + path_);
    }
    offset += written;
    std::size_t done = written;
    for (; !rest.empty() && done >= rest[0].iov_len; rest = rest.subspan(1))
      done -= rest[0].iov_len;
    if (!rest.empty())
      rest[0] = {static_cast<char*>(rest[0].iov_base) + done, rest[0].iov_len - done};
  }
}

void PerfWriter::declare(const sideband::Record& record, const sideband::VirtualCpu& cpu) {
  const std::pair key(cpu.machine, cpu.vcpu);
  if (!guest_ids_.contains(key) &&
      guest_ids_.size() >= (format_.guests ? perf::max_guest_cpus : 0)) {
    fail("this recording cannot hold more than {} vCPUs", guest_ids_.size());
  }
  const auto entry = guest_ids_.try_emplace(key, perf::first_guest_id + guest_ids_.size()).first;
  perf::Builder out;
  put_sideband(out, record, entry->second, false);
  append({out.bytes()});
}

void PerfWriter::write_code(const sideband::Record& record, const sideband::Code& code) {
  if (code.kernel) return write_kernel_code(record, code);
  const std::string_view name = std::string_view(code.name).substr(0, max_code_name);
  const std::size_t code_offset = sizeof(perf::RecordHeader) + sizeof(perf::PrivateHeader) +
                                  sizeof(perf::CodeBody) + name.size();
  for (std::size_t from = 0; from < code.bytes.size(); from += code_piece_size) {
    const Bytes rest = Bytes(code.bytes).subspan(from);
    const std::uint64_t stored =
        store_code(name, rest.first(std::min(rest.size(), code_piece_size + code_piece_overlap)));
    const sideband::Mapping mapping{.start = code.start + from,
                                    .size = std::min(rest.size(), code_piece_size),
                                    .file_offset = stored + code_offset,
                                    .path = path_};
    perf::Builder out;
    put_mmap2(out, record, id_of(record.task), mapping,
              {.inode = perf::copied_code_inode, .generation = stored});
    append({out.bytes()});
  }
}

// perf takes a kernel MMAP2 that names a file for a module, so this code has none.
void PerfWriter::write_kernel_code(const sideband::Record& record, const sideband::Code& code) {
  perf::Builder out;
  for (std::size_t from = 0; from < code.bytes.size(); from += code_piece_size) {
    const auto size =
        static_cast<std::uint32_t>(std::min(code.bytes.size() - from, code_piece_size));
    out.begin(perf::PrivateKind::kernel_code)
        .put(perf::KernelCodeBody{record.time, code.start + from, record.task.machine, size});
    out.put_bytes(Bytes(code.bytes).subspan(from, size)).end();
  }
  append({out.bytes()});
}

// Returns the offset of a record with this content, which may be an earlier one.
std::uint64_t PerfWriter::store_code(std::string_view name, Bytes code) {
  perf::Builder out;
  out.begin(perf::PrivateKind::code)
      .put(perf::CodeBody{static_cast<std::uint32_t>(name.size()),
                          static_cast<std::uint32_t>(code.size())});
  out.put_bytes(text_bytes(name)).put_bytes(code).end();
  const std::string_view content = as_text(out.bytes());
  const std::size_t hash = std::hash<std::string_view>{}(content);
  if (const auto earlier = code_records_.find(hash); earlier != code_records_.end()) {
    std::string stored(content.size(), '\0');
    const bool read = pread(file_.get(), stored.data(), stored.size(), earlier->second) > 0;
    if (read && stored == content) return earlier->second;
  }
  const std::uint64_t offset = end_;
  append({out.bytes()});
  if (code_records_.size() == max_remembered_copies) code_records_.clear();
  return code_records_[hash] = offset;
}

// What concerns a whole guest goes under any of its vCPUs.
std::uint64_t PerfWriter::id_of(const sideband::Task& task) const {
  if (task.machine == 0) return perf::sideband_event_id;
  const auto entry = guest_ids_.lower_bound({task.machine, task.vcpu});
  if (entry == guest_ids_.end() || entry->first.first != task.machine ||
      (task.vcpu >= 0 && entry->first.second != task.vcpu)) {
    fail("a record names vCPU {} of guest {}, which was not declared", task.vcpu, task.machine);
  }
  return entry->second;
}

}  // namespace hwtrace::recording
