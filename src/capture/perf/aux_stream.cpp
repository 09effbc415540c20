#include "capture/perf/aux_stream.h"

#include <sys/mman.h>

#include "base/cursor.h"
#include "base/ring.h"
#include "pt/packet.h"
#include "pt/sync.h"
#include "recording/perf_format.h"

namespace hwtrace::capture::perf {
namespace {

constexpr std::size_t aux_record_ring_size = 64 << 10;

// The file pads each part to 8 bytes, and perf cannot read a packet that lies in two parts.
std::uint64_t whole_packets_in(const std::array<Bytes, 2>& parts) {
  Rope trace;
  for (const Bytes part : parts) trace.append(part);
  std::uint64_t end = pt::find_psb_before(trace, trace.size()).value_or(0);
  while (end < trace.size()) {
    std::array<std::uint8_t, pt::max_packet_size> bytes{};
    const pt::Packet packet = pt::parse_packet(Bytes(bytes).first(trace.copy(end, bytes)));
    if (packet.kind == pt::PacketKind::truncated) break;
    if (packet.kind == pt::PacketKind::invalid) return trace.size() - trace.size() % 8;
    end += packet.size;
  }
  return end;
}

}  // namespace

AuxStream::AuxStream(Recorder& recorder, System& system, const perf_event_attr& attr,
                     const Scope& scope, std::int32_t cpu, std::function<void(Bytes)> on_sample)
    : recorder_(recorder),
      system_(system),
      on_sample_(std::move(on_sample)),
      events_(system, attr, scope, cpu, aux_record_ring_size) {}

int AuxStream::map(std::uint64_t size, bool overwrite) {
  overwrite_ = overwrite;
  events_.page().aux_offset = events_.mapped_size();
  events_.page().aux_size = size;
  ring_ = DeviceMemory(system_, events_.descriptor(), size,
                       overwrite ? PROT_READ : PROT_READ | PROT_WRITE, events_.mapped_size());
  return ring_ ? 0 : errno;
}

void AuxStream::open_buffer(bool keep_parts) {
  keep_parts_ = keep_parts;
  buffer_ = &recorder_.open_buffer({.cpu = events_.cpu()});
  if (overwrite_) overwritten_.emplace(ring_.bytes(), *buffer_, [this] { return head(); });
}

void AuxStream::drain() {
  // The head comes first: a loss before it must not be found only after the bytes beyond it.
  const std::uint64_t end = head();
  events_.drain([this](Bytes record) { take(record); });
  if (!overwrite_ && !keep_parts_ && end > tail_) {
    write_up_to(tail_ + whole_packets_in(ring_parts(ring_.bytes(), tail_, end)));
  }
  if (disabled_by_kernel_) {
    write_up_to(head());
    events_.set_enabled(true);
    disabled_by_kernel_ = false;
  }
}

void AuxStream::drain_stopped() {
  events_.drain([this](Bytes record) { take(record); });
  if (overwritten_) {
    overwritten_->drain();
  } else {
    write_up_to(head());
  }
}

void AuxStream::take(Bytes record) {
  namespace format = recording::perf;
  Cursor body(record, "a record from the kernel");
  sideband::Record report = stamp_of(record);
  switch (body.read<format::RecordHeader>().type) {
    case format::RecordType::sample:
      return on_sample_(record);
    case format::RecordType::aux: {
      const auto part = body.read<format::AuxBody>();
      take_aux(part.offset + part.size, part.flags);
      return;
    }
    case format::RecordType::lost:  // one of those may have told of a full ring
      take_aux(head(), format::aux_flag::truncated);
      return;
    case format::RecordType::itrace_start: {
      const auto task = body.read<format::TaskIds>();
      report.task = {task.pid, task.tid};
      report.what = sideband::TraceStart{};
      break;
    }
    case format::RecordType::aux_hardware_id:
      report.what = sideband::HardwareId{body.read<std::uint64_t>()};
      break;
    default:
      return;
  }
  recorder_.add(std::move(report));
}

void AuxStream::take_aux(std::uint64_t end, std::uint64_t flags) {
  using namespace recording::perf::aux_flag;
  if (overwrite_) return;
  const bool lost = (flags & (truncated | partial | collision)) != 0;
  if (lost || keep_parts_) write_up_to(end);
  if (lost) buffer_->mark_loss();
  disabled_by_kernel_ |= (flags & truncated) != 0;
}

std::uint64_t AuxStream::head() const {
  return __atomic_load_n(&events_.page().aux_head, __ATOMIC_ACQUIRE);
}

void AuxStream::write_up_to(std::uint64_t end) {
  if (end <= tail_) return;
  const auto [first, second] = ring_parts(ring_.bytes(), tail_, end);
  buffer_->write(first, second);
  tail_ = end;
  __atomic_store_n(&events_.page().aux_tail, end, __ATOMIC_SEQ_CST);
}

}  // namespace hwtrace::capture::perf
