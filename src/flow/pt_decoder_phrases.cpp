// The PtDecoder's way through the PhraseBook.

#include "flow/pt_decoder.h"

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// Where it knows no phrase it lexes this much, which often takes it past a PSB+.
constexpr std::uint64_t stop_bytes = 2 * Phrase::window;
// Fewer make fewer distinct phrases, but shorter ones.
constexpr std::size_t least_landmark_bytes = 40;

std::size_t end_of(const pt::Token& token) { return token.offset + token.size; }

bool can_end_phrase(const pt::Token& token) {
  return (token.kind == PacketKind::tip || token.kind == PacketKind::tip_pge) &&
         token.value != no_address;
}

// As runs do, phrases end at what ranks first in a fixed, arbitrary order.
std::uint64_t rank_of(const pt::Token& token) {
  return end_of(token) < least_landmark_bytes ? ~std::uint64_t{0}
                                              : token.value * 0x9e3779b9 & low_bits(32);
}

struct Cut {
  const pt::Token* last = nullptr;  // null if the batch must stay whole
  bool ends_phrase = false;
};

// After the phrase that the batch begins with, or else where the next one can begin.
Cut find_cut(const pt::Batch& batch) {
  const pt::Token* token = batch.tokens.data();
  const pt::Token* last = nullptr;
  for (; can_end_phrase(*token) || token->kind == PacketKind::tip_pgd; ++token) {
    if (end_of(*token) > Phrase::window) break;
    if (can_end_phrase(*token) && (last == nullptr || rank_of(*token) <= rank_of(*last)))
      last = token;
  }
  // A window with anything else in it, such as a PSB, is unlikely to come again.
  if (last != nullptr && (token->offset >= Phrase::window || can_end_phrase(*token) ||
                          token->kind == PacketKind::tip_pgd))
    return {last, true};
  for (; token->kind != PacketKind::pad; ++token) {
    if (can_end_phrase(*token)) return {token};
  }
  return {};
}

}  // namespace

// Empty if no phrase can begin here. The last byte is left out, for the lexer to reach its end.
Bytes PtDecoder::bytes_for_phrases() {
  if (!rules_.is_plain() || !rules_.following() || follower_.need() != Need::nothing ||
      !lexer_.is_as_after(follower_.ip()))
    return {};
  const Bytes ahead = trace_.contiguous_at(lexer_.offset());
  return ahead.first(std::min<std::uint64_t>(ahead.size(), range_end_ - lexer_.offset() - 1));
}

// At the end of a batch, in place of next_batch().
void PtDecoder::take_phrases() {
  Bytes ahead = bytes_for_phrases();
  if (const std::size_t known = follower_.take_phrases(ahead); known != 0) {
    lexer_.go_on_after(lexer_.offset() + known, follower_.ip());
    if (known + Phrase::window > pt::Batch::max_bytes) return;
    ahead = ahead.subspan(known);
  }
  // No phrase can begin in a long stretch of outcomes, so it takes more of one each time.
  const pt::Token& first = batch_.tokens.front();
  const std::size_t more = first.kind == PacketKind::pad ? 2 * first.offset : 0;
  lex({.limit = std::min(range_end_, lexer_.offset() + std::max(stop_bytes, more))});
  const Cut cut = find_cut(batch_);
  if (cut.last != nullptr) lexer_.end_batch_after(*cut.last, batch_);
  const std::size_t size = lexer_.offset() - batch_.offset;
  follower_.note_trace_bytes(size);
  if (!cut.ends_phrase || ahead.size() < Phrase::window || !follower_.learn_phrase(ahead, size))
    memo_.phrases().note_stop();
}

}  // namespace hwtrace::flow
