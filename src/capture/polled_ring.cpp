#include "capture/polled_ring.h"

#include <algorithm>
#include <atomic>

#include "base/ring.h"

namespace hwtrace::capture {
namespace {

// Two of the shortest PSB periods, so that it holds a time stamp, which no later lap repeats.
constexpr std::uint64_t max_witness_size = 4096;

}  // namespace

PolledRing::PolledRing(Bytes ring, Buffer& buffer, Position position, Writer writer)
    : ring_(ring), buffer_(buffer), position_(std::move(position)), writer_(writer) {
  copy_before(0, std::min<std::uint64_t>(max_witness_size, ring.size() / 2), witness_);
  end_witness_ = witness_;
}

bool PolledRing::drain(bool known_overrun) {
  const std::optional<std::uint64_t> reported = position_();
  if (!reported) return false;
  const std::uint64_t position = *reported % ring_.size();
  const std::uint64_t ahead = (position + ring_.size() - cursor_) % ring_.size();
  const bool stale_end = writer_ == Writer::may_restart && !has_passed_end(position);
  copy_before(position, ahead, fresh_);
  const bool whole =
      !known_overrun && holds_before(cursor_, witness_) && !(position < cursor_ && stale_end);
  if (whole) {
    const std::size_t kept = witness_.size() - std::min(witness_.size(), fresh_.size());
    std::shift_left(witness_.begin(), witness_.end(), witness_.size() - kept);
    std::ranges::copy(Bytes(fresh_).last(witness_.size() - kept), witness_.begin() + kept);
  } else {
    buffer_.mark_loss();
    salvage(position, ahead, stale_end);
  }
  if (!fresh_.empty()) buffer_.write(fresh_);
  if (position < cursor_ || !whole) copy_before(0, end_witness_.size(), end_witness_);
  cursor_ = position;
  return true;
}

void PolledRing::copy_before(std::uint64_t end, std::uint64_t size, Copy& to) const {
  to.clear();
  for (const Bytes part : ring_parts(ring_, end + ring_.size() - size, end + ring_.size())) {
    to.append_range(part);
  }
}

bool PolledRing::holds_before(std::uint64_t end, const Copy& bytes) const {
  std::atomic_signal_fence(std::memory_order_seq_cst);  // the ring changes behind our back
  Copy now;
  copy_before(end, bytes.size(), now);
  return now == bytes;
}

// Whether the bytes at the ring's end, beyond the cursor and the position, have been written.
bool PolledRing::has_passed_end(std::uint64_t position) const {
  const std::uint64_t size =
      std::min<std::uint64_t>(end_witness_.size(), ring_.size() - std::max(cursor_, position));
  return !std::ranges::equal(ring_.last(size), Bytes(end_witness_).last(size));
}

// Takes the last lap, less what the writer overwrites meanwhile.
void PolledRing::salvage(std::uint64_t position, std::uint64_t ahead, bool stale_end) {
  copy_before(position, witness_.size(), witness_);
  copy_before(position, ring_.size(), fresh_);
  const std::optional<std::uint64_t> after = position_();
  const std::uint64_t moved = (after.value_or(position) + ring_.size() - position) % ring_.size();
  // A writer that has only just reached the old witness has not lapped: the rest went out before.
  const bool surely_lapped = ahead + moved <= ring_.size() - witness_.size();
  const std::uint64_t unread = stale_end ? position : surely_lapped ? ring_.size() : ahead;
  const std::uint64_t intact = holds_before(position, witness_) ? ring_.size() - moved : 0;
  fresh_.erase(fresh_.begin(), fresh_.end() - std::min(unread, intact));
}

}  // namespace hwtrace::capture
