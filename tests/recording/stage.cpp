#include "recording/stage.h"

#include <elf.h>
#include <fmt/core.h>
#include <zstd.h>

#include <cinttypes>

#include "image/module.h"

namespace hwtrace::test {
namespace {

namespace perf = recording::perf;

constexpr Nanoseconds stage_step = 1000;

TraceFormat with_rate(TraceFormat format) {
  if (format.config & rtit::tsc) format.rate = format.rate.value_or(TickRate{});
  return format;
}

}  // namespace

ByteString Routine::bytes() const {
  const std::vector<ByteString> nop = {{0x90}, {0x66, 0x90}, {0x0f, 0x1f, 0x00}};
  ByteString code;
  for (unsigned i = 0; i < nops; ++i)
    code.insert(code.end(), nop[width - 1].begin(), nop[width - 1].end());
  code.insert(code.end(), {0xff, 0xe0});
  return code;
}

std::vector<Address> Routine::addresses() const {
  std::vector<Address> all = path;
  for (unsigned i = 0; path.empty() && i <= nops; ++i) all.push_back(start + i * width);
  return all;
}

Stage::Stage(TraceFormat format, bool snapshots)
    : format_(with_rate(std::move(format))), writer_(path("t.data"), format_, snapshots) {
  unit.tsc = format_.rate.has_value();
}

sideband::Mapping Stage::link(const std::string& name, const Routine& routine) const {
  std::string source = fmt::format(".globl {0}, _text\n.type {0}, @function\n_text:\n{0}:\n", name);
  for (const std::uint8_t byte : routine.bytes()) source += fmt::format(".byte {}\n", byte);
  write(name + ".s", source + fmt::format(".size {0}, .-{0}\n", name));
  output_of(
      fmt::format("as {0}.s -o {0}.o && ld --build-id -e {0} -Ttext-segment={1:#x} {0}.o -o {0}",
                  name, routine.start - 0x1000));
  const auto module = image::open_elf(path(name));
  return {routine.start,
          0x1000,
          0x1000,
          path(name),
          {module->build_id().begin(), module->build_id().end()}};
}

sideband::Mapping Stage::copy_kernel(const std::string& folder, const ByteString& text,
                                     const std::string& symbols, std::int32_t machine) const {
  constexpr std::uint64_t size = 0x4000;
  std::string memory(as_text(text));
  memory.resize(size);
  std::filesystem::create_directories(path(folder));
  write(folder + "/kcore", core_file(kernel_start, memory));
  write(folder + "/kallsyms", fmt::format("{0:x} T _text\n{0:x} T _stext\n{1}{2:x} T _etext\n",
                                          kernel_start, symbols, kernel_start + size / 2));
  write(folder + "/modules", "");
  return {kernel_start,
          size / 2,
          kernel_start,
          machine != 0 ? fmt::format("[guest.kernel.kallsyms.{}]_text", machine)
                       : "[kernel.kallsyms]_text",
          {},
          true};
}

void Stage::add(const sideband::Task& task, What what, std::int32_t cpu) {
  writer_.write({now += stage_step, task, std::move(what), std::max(cpu, 0)});
}

void Stage::add_at_start(const sideband::Task& task, What what) {
  writer_.write({0, task, std::move(what), 0});
}

void Stage::exec(const sideband::Task& task, const std::string& name, const Routine& routine) {
  add(task, sideband::Name{name, true});
  add(task, link(name, routine));
}

void Stage::switch_to(const sideband::Task& task, std::int32_t cpu) {
  if (task.machine != 0) return add(task, sideband::Switch{false, false, 0, 0}, cpu);
  const sideband::Task before = std::exchange(lane(cpu).running, task);
  add(before, sideband::Switch{true, false, task.pid, task.tid}, cpu);
  add(task, sideband::Switch{false, false, before.pid, before.tid}, cpu);
}

Stage::Lane& Stage::lane(std::int32_t stream) {
  Lane& found = lanes_[stream];
  if (found.unit != nullptr) return found;
  found.unit =
      std::make_unique<pt::Unit>(unit, [&found](Bytes bytes) { found.bytes.append_range(bytes); });
  found.position = {.index = static_cast<std::uint32_t>(lanes_.size() - 1)};
  (format_.per_cpu ? found.position.cpu : found.position.tid) = stream;
  found.running = {0, 0};
  return found;
}

void Stage::run(std::int32_t stream, const sideband::Task& task,
                const std::vector<Routine>& routines) {
  Lane& own = lane(stream);
  if (!format_.per_cpu) own.position.pid = task.pid;
  now += stage_step;
  own.unit->time(now);
  if (format_.guests) own.unit->set_paging(0x5000, task.machine != 0);
  own.unit->enable(routines.front().start);
  if (task.machine != 0 && guest_clock) {
    now += stage_step;
    own.unit->packet({.kind = pt::PacketKind::tsc, .value = guest_clock(task, now) & low_bits(56)});
  }
  for (const Routine& routine : routines) {
    if (&routine != &routines.front()) own.unit->indirect(routine.start);
    for (const Address ip : routine.addresses()) {
      truth += fmt::format("{}\t{}\t{}\t{}\t{}\t{:x}\n", task.machine, task.vcpu, task.pid,
                           task.tid, unit.tsc ? now : 0, ip);
    }
  }
  own.unit->disable();
  if (task.machine == 0 || !guest_clock) return;
  own.unit->packet({.kind = pt::PacketKind::pip, .value = 0x5000});
  own.unit->set_paging(0x5000, false);
}

ByteString& Stage::pending(std::int32_t stream) {
  lane(stream).unit->flush();
  return lane(stream).bytes;
}

void Stage::write_trace(std::int32_t stream, Bytes bytes) {
  writer_.write_trace(lane(stream).position, bytes, {}, now);
}

void Stage::write_loss(std::int32_t stream) { writer_.write_loss(lane(stream).position, now); }

void Stage::finish() {
  for (auto& [stream, own] : lanes_) write_trace(stream, pending(stream));
  writer_.finish();
}

std::string Stage::decoded(const std::string& arguments) const {
  return output_of("hwtrace flow --strict --fields machine,vcpu,pid,tid,time,ip " + arguments);
}

std::string Stage::decoded_by_perf(const std::string& input) const {
  std::string rows;
  for (const std::string& line : lines_of(output_of(
           fmt::format("perf script {} --itrace=i1ie --ns -F {}pid,tid,{}ip", input,
                       format_.guests ? "machine_pid,vcpu," : "", unit.tsc ? "time," : "")))) {
    int machine = 0, vcpu = -1, pid = 0, tid = 0, at = 0, more = 0;
    std::uint64_t seconds = 0, nanoseconds = 0, ip = 0;
    std::sscanf(line.c_str(), " VM: %d VCPU:%d%n", &machine, &vcpu, &at);
    std::sscanf(&line[at], " %d/%d%n", &pid, &tid, &more);
    at += std::exchange(more, 0);
    if (unit.tsc)
      std::sscanf(&line[at], " %" SCNu64 ".%" SCNu64 ":%n", &seconds, &nanoseconds, &more);
    const bool understood = pid != 0 && std::sscanf(&line[at + more], " %" SCNx64, &ip) == 1;
    rows += understood ? fmt::format("{}\t{}\t{}\t{}\t{}\t{:x}\n", machine, vcpu, pid, tid,
                                     seconds * 1'000'000'000 + nanoseconds, ip)
                       : line + "\n";
  }
  return rows;
}

std::string core_file(Address address, const std::string& memory, const std::string& notes) {
  const Elf64_Ehdr header{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                          .e_type = ET_CORE,
                          .e_machine = EM_X86_64,
                          .e_version = EV_CURRENT,
                          .e_phoff = sizeof(Elf64_Ehdr),
                          .e_ehsize = sizeof(Elf64_Ehdr),
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = 2};
  std::string core = packed(header,
                            Elf64_Phdr{PT_LOAD, PF_R | PF_X, 0x1000, address, 0, memory.size(),
                                       memory.size(), 0x1000},
                            Elf64_Phdr{PT_NOTE, 0, sizeof header + 2 * sizeof(Elf64_Phdr), 0, 0,
                                       notes.size(), 0, 4}) +
                     notes;
  core.resize(0x1000);
  return core + memory;
}

perf::RecordType type_of(const std::string& record) {
  return load<perf::RecordHeader>(record.data()).type;
}

std::string make_record(perf::RecordType type, const std::string& body, std::uint16_t misc) {
  return packed(perf::RecordHeader{type, misc, static_cast<std::uint16_t>(8 + body.size())}) + body;
}

std::string compressed(const std::string& data) {
  std::string frame(ZSTD_compressBound(data.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), data.data(), data.size(), 3));
  return frame;
}

PerfPieces::PerfPieces(const std::string& file)
    : header(load<perf::FileHeader>(file.data())), head(file.substr(0, header.data.offset)) {
  for (std::size_t at = head.size(); at < header.data.offset + header.data.size;
       at += records.back().size()) {
    const auto record = load<perf::RecordHeader>(&file[at]);
    const auto payload =
        record.type == perf::RecordType::auxtrace ? load<std::uint64_t>(&file[at + 8]) : 0;
    records.push_back(file.substr(at, record.size + payload));
  }
}

std::string PerfPieces::file_with(const std::string& data) const {
  perf::FileHeader changed = header;
  changed.data.size = data.size();
  changed.features = {};
  return packed(changed) + head.substr(sizeof changed) + data;
}

std::string PerfPieces::pipe() const {
  std::string text = packed(perf::file_magic, perf::pipe_header_size);
  for (std::size_t at = 0; at < header.attrs.size; at += header.attr_entry_size) {
    const std::string attr = head.substr(header.attrs.offset + at, sizeof(perf::Attr));
    const auto ids = load<perf::Section>(&head[header.attrs.offset + at + attr.size()]);
    text += make_record(perf::RecordType::header_attr, attr + head.substr(ids.offset, ids.size));
  }
  for (const std::string& record : records) text += record;
  return text;
}

}  // namespace hwtrace::test
