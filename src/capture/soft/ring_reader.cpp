#include "capture/soft/ring_reader.h"

#include <algorithm>
#include <bit>

namespace hwtrace::capture::soft {
namespace {

constexpr std::size_t segment_of(std::size_t offset) {
  return (offset - SOFT_RING) / SOFT_SEGMENT_SIZE;
}

constexpr std::size_t start_of_segment(std::size_t segment) {
  return SOFT_RING + segment * SOFT_SEGMENT_SIZE;
}

inline void give_outcomes(pt::Unit& unit, std::uint64_t bits) {
  const unsigned count = std::bit_width(bits | 1) - 1;
  unit.outcomes(bits & ~(std::uint64_t{1} << count), count);
}

}  // namespace

RingReader::RingReader(Context context, const Emitter& emitter, Process& process,
                       ThreadTrace& trace, std::atomic<std::int64_t>& open_frames, bool plain,
                       Ticks stamp_interval)
    : context_(context),
      emitter_(emitter),
      process_(process),
      trace_(trace),
      open_frames_(open_frames),
      plain_(plain),
      stamp_interval_(stamp_interval) {}

void RingReader::rewind() {
  move_tail(SOFT_RING);
  context_.word(SOFT_CURSOR) = context_.view().remote + SOFT_RING;
  context_.word(SOFT_SEGMENT_END) = context_.view().remote + start_of_segment(1);
}

std::size_t RingReader::cursor() const {
  const std::size_t offset = context_.word(SOFT_CURSOR) - context_.view().remote;
  const bool valid = offset >= SOFT_RING && offset < SOFT_RING_END && offset % sizeof(Record) == 0;
  return valid ? offset : tail_;
}

const RingReader::Record* RingReader::record_at(std::size_t offset) const {
  return reinterpret_cast<const Record*>(context_.view().local + offset);
}

void RingReader::move_tail(std::size_t offset) {
  tail_ = offset;
  context_.word(SOFT_TAIL).store(context_.view().remote + offset, std::memory_order_release);
}

unsigned RingReader::unread_segments() const {
  return (segment_of(cursor()) - segment_of(tail_)) % SOFT_SEGMENTS;
}

bool RingReader::read_segment() {
  if (unread_segments() == 0) return false;
  const std::size_t next = segment_of(tail_) + 1;
  read(record_at(tail_), record_at(start_of_segment(next)));
  move_tail(start_of_segment(next % SOFT_SEGMENTS));
  return true;
}

void RingReader::read_to_cursor(Last last) {
  std::size_t end = cursor();
  while (segment_of(end) != segment_of(tail_) && read_segment()) continue;
  if (segment_of(end) != segment_of(tail_) || end <= tail_) return;
  const unsigned kind = record_at(end)[-1].kind();
  if ((last != Last::read && kind <= SOFT_RECORD_DIRECT_CALL) ||
      (last == Last::keep_all && kind == SOFT_RECORD_SYSCALL)) {
    end -= sizeof(Record);
  }
  read(record_at(tail_), record_at(end));
  move_tail(end);
  trace_.stamp(last_stamp_);
}

std::uint32_t RingReader::take_back() {
  const std::size_t end = cursor();
  context_.word(SOFT_CURSOR) = context_.view().remote + tail_;
  return record_at(end)->value & low_bits(24);
}

std::uint64_t RingReader::bits_at_cursor() const { return record_at(cursor())->value; }

void RingReader::read(const Record* from, const Record* end) {
  trace_.update_gate(process_);
  for (const Record* at = from; at != end; ++at) {
    if (plain_ && trace_.unit().enabled()) at = read_plain_branches(at, end);
    if (at == end || at->kind() == SOFT_RECORD_END) return;
    if (at->kind() <= SOFT_RECORD_REPORT) {
      read_event(*at, at + 1 != end ? at + 1 : nullptr);
    } else if (at->kind() == SOFT_RECORD_SYSCALL) {
      trace_.stamp(last_stamp_);
      trace_.enter_kernel();
    } else if (at->kind() == SOFT_RECORD_FRAME) {
      entered_frame_ = *at;
    } else if (at->kind() == SOFT_RECORD_SYNC) {
      if (trace_.unit().psb_due() && trace_.unit().enabled()) trace_.unit().psb(at->address());
    } else {
      read_stamp(*at);
    }
  }
}

// Nearly all of the recorder's time is spent here.
const RingReader::Record* RingReader::read_plain_branches(const Record* from, const Record* end) {
  pt::Unit& unit = trace_.unit();
  for (; from != end; ++from) {
    if (unit.config().psb_on_request) {
      from +=
          unit.indirects({reinterpret_cast<const pt::Unit::Run*>(from), std::size_t(end - from)});
      if (from == end || from->kind() == SOFT_RECORD_RETURN) break;
    }
    __builtin_prefetch(reinterpret_cast<const char*>(from) + SOFT_PREFETCH);
    const Record record = *from;
    const unsigned kind = record.kind();
    if (kind > SOFT_RECORD_OUTCOMES) break;
    give_outcomes(unit, record.value);
    if (kind == SOFT_RECORD_RETURN) {
      unit.ret(record.address());
    } else if (kind == SOFT_RECORD_CALL || kind == SOFT_RECORD_LINK) {
      unit.call(record.address());
    } else if (kind != SOFT_RECORD_OUTCOMES) {
      unit.indirect(record.address());
    }
  }
  return from;
}

void RingReader::add_outcomes(std::uint64_t bits) {
  if (trace_.unit().enabled()) give_outcomes(trace_.unit(), bits);
}

void RingReader::add_return(Address to) {
  // Where the target matches returns, the unit has seen too few calls to match any.
  if (trace_.unit().config().psb_on_request) trace_.unit().forget_returns();
  if (open_frame_ && open_frame_->address() == to) open_frame_.reset();
  trace_.monitor().branch(BranchKind::ret, no_address, to);
}

// The monitor times a function from its call, which it has heard of only if that was direct. The
// return will be recorded, since the target has just forgotten all open calls.
void RingReader::time_frame(const Site& entry) {
  const std::optional<Record> frame = std::exchange(entered_frame_, std::nullopt);
  if (!frame) return;
  const bool loops_back =
      open_frame_ && open_frame_->value == frame->value && open_frame_->tagged == frame->tagged;
  open_frame_ = frame;
  if (entry.kind == BranchKind::call || loops_back) return;
  trace_.monitor().branch(BranchKind::call, frame->address(), entry.pc);
}

void RingReader::report(Offset site) {
  const Site* branch = emitter_.site_at(site);
  if (!branch || !branch->reports) return;
  const pt::Gate& gate = trace_.gate();
  const auto begins_here = [&](const AddressRange& range) { return range.first == branch->pc; };
  if (gate.filtered && !trace_.unit().enabled() && trace_.running() && gate.in_filter(branch->pc) &&
      std::ranges::none_of(gate.filters, begins_here)) {
    --open_frames_;
  }
  if (branch->kind == BranchKind::call && !gate.in_filter(branch->pc)) ++open_frames_;
  branch->kind == BranchKind::none
      ? trace_.monitor().reach(branch->pc)
      : trace_.monitor().branch(branch->kind, branch->next, branch->pc);
  time_frame(*branch);
}

void RingReader::read_event(const Record& record, const Record* following) {
  add_outcomes(record.value);
  const unsigned kind = record.kind();
  if (kind == SOFT_RECORD_OUTCOMES) return;
  // A time packet comes before the event that it times, but is taken after it.
  if (following && (following->kind() & ~SOFT_RECORD_NEW_CODE) == SOFT_RECORD_TIME) {
    if (following->kind() == SOFT_RECORD_TIME || !trace_.unit().enabled()) {
      kind == SOFT_RECORD_REPORT ? trace_.unit().time(following->value)
                                 : trace_.stamp(following->value);
    }
  }
  const bool calls = kind == SOFT_RECORD_INDIRECT_CALL || kind == SOFT_RECORD_DIRECT_CALL;
  if (calls && !trace_.gate().in_filter(record.address())) ++open_frames_;
  pt::Monitor& monitor = trace_.monitor();
  switch (kind) {
    case SOFT_RECORD_CALL:
      if (trace_.unit().enabled()) trace_.unit().call(record.address());
      return;
    case SOFT_RECORD_RETURN:
      return add_return(record.address());
    case SOFT_RECORD_JUMP:
      return monitor.branch(BranchKind::indirect_jump, no_address, record.address());
    case SOFT_RECORD_INDIRECT_CALL:
      return monitor.branch(BranchKind::indirect_call, return_address_, record.address());
    case SOFT_RECORD_DIRECT_CALL:
      return monitor.branch(BranchKind::call, return_address_, record.address());
    case SOFT_RECORD_LINK:
      return_address_ = record.address();
      return;
    default:
      return report(record.address());
  }
}

void RingReader::read_stamp(const Record& record) {
  const unsigned kind = record.kind() & ~SOFT_RECORD_NEW_CODE;
  const Address pc = record.address();
  const Ticks now = record.value;
  pt::Unit& unit = trace_.unit();
  if (kind == SOFT_RECORD_WAITED) {
    trace_.stamp(last_stamp_);
    trace_.note_wait(now);
  }
  if (kind == SOFT_RECORD_RESUMED) {
    trace_.continue_at(pc, now);
  } else if (record.kind() & SOFT_RECORD_NEW_CODE) {
    trace_.restart_at(pc, now);
  } else if (kind == SOFT_RECORD_WAITED || now - unit.now() >= stamp_interval_) {
    trace_.stamp(now);
  }
  if (unit.enabled()) unit.reach(pc);
  trace_.hold_at(pc);
  last_stamp_ = now;
}

}  // namespace hwtrace::capture::soft
