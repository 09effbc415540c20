#include "pt/lexer.h"

#include <algorithm>

#include "pt/vector_lexer.h"

namespace hwtrace::pt {
namespace {

// Unusual packets come in groups, and each costs the vector lexer the rest of its batch.
constexpr std::size_t scalar_batch_bytes = 512;

}  // namespace

void Lexer::seek(std::uint64_t offset, std::uint64_t end) {
  offset_ = offset;
  end_ = end;
  scalar_until_ = last_ip_ = 0;
  parser_.reset();
}

void Lexer::go_on_after(std::uint64_t offset, Address target) {
  seek(offset, end_);
  last_ip_ = target;
}

void Lexer::end_batch_after(const Token& tip, Batch& batch) {
  const std::size_t size = tip.offset + tip.size;
  go_on_after(batch.offset + size, tip.value);
  Batch::end_tokens(&batch.tokens[&tip - batch.tokens.data() + 1], size, tip.outcomes_before);
}

void Lexer::next(const Request& request, Batch& batch) {
  batch.offset = offset_;
  const Bytes ahead = trace_.contiguous_at(offset_);
  const std::size_t readable = std::min<std::uint64_t>(ahead.size(), end_ - offset_);
  const std::size_t usable = std::min<std::uint64_t>(
      {readable - std::min(readable, max_packet_size), request.limit - offset_, Batch::max_bytes});
  const std::size_t size = usable - usable % vector_block_bytes;
  if (size == 0 || request.vectors == nullptr || offset_ < scalar_until_ || parser_.in_block()) {
    return next_scalar(request, batch);
  }
  const std::size_t taken =
      request.vectors->lex(ahead.first(size), request, parser_, last_ip_, batch);
  offset_ += taken;
  // A stop soon after the start shows a trace that is full of unusual packets.
  if (taken < size)
    scalar_until_ = offset_ + (taken < scalar_batch_bytes ? 4 * Batch::max_bytes : 1);
}

void Lexer::next_scalar(const Request& request, Batch& batch) {
  using enum PacketKind;
  std::array<std::uint8_t, scalar_batch_bytes + max_packet_size> buffer;
  const std::size_t wanted = std::min<std::uint64_t>(buffer.size(), end_ - offset_);
  const Bytes bytes = Bytes(buffer).first(trace_.copy(offset_, std::span(buffer).first(wanted)));
  std::uint64_t size = std::min<std::uint64_t>(scalar_batch_bytes, request.limit - offset_);
  // At a seam of the rope, take only what the vector lexer cannot.
  if (request.vectors != nullptr && offset_ >= scalar_until_ && !parser_.in_block()) {
    size = std::min<std::uint64_t>(size, trace_.contiguous_at(offset_).size());
  }

  OutcomeWriter outcomes(batch);
  outcomes.append(request.carried);
  TokenWriter writer{batch, request.with_time, last_ip_};
  std::uint16_t at = 0;
  while (at < size && offset_ < end_) {
    // A buffer usually ends in PADs.
    const Packet packet = bytes[at] == 0 ? Packet{pad, 1} : parser_.parse(bytes.subspan(at));
    if (packet.kind == tnt8 || packet.kind == tnt64) {
      outcomes.append(Outcomes{1} << packet.extra | reverse_bits(packet.value, packet.extra));
    } else {
      *writer.next = {.offset = at, .outcomes_before = outcomes.size()};
      writer(packet);
    }
    at += packet.size;
    offset_ = packet.size == 0 ? end_ : batch.offset + at;
  }
  Batch::end_tokens(writer.next, at, outcomes.size());
  last_ip_ = writer.last_ip;
}

}  // namespace hwtrace::pt
