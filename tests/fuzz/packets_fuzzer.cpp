// Any bytes as Intel PT packets. Every vector lexer must agree with the scalar one.

#include <cstdlib>
#include <memory>
#include <vector>

#include "pt/vector_lexer.h"

namespace {

using namespace hwtrace;

std::vector<std::uint64_t> digest(const Rope& trace, const pt::VectorLexer* vectors,
                                  bool with_time) {
  static const auto batch = std::make_unique<pt::Batch>();
  std::vector<std::uint64_t> tokens;
  std::vector<std::uint64_t> outcomes;
  pt::Lexer lexer(trace, {.skd007 = true, .skz84 = true});
  for (lexer.seek(0, trace.size()); !lexer.at_end();) {
    lexer.next({.limit = trace.size(), .with_time = with_time, .vectors = vectors}, *batch);
    const pt::Token* token = batch->tokens.data();
    for (; token->kind != pt::PacketKind::pad; ++token) {
      tokens.insert(tokens.end(),
                    {batch->offset + token->offset, outcomes.size() + token->outcomes_before,
                     static_cast<std::uint64_t>(token->kind), batch->packet_of(*token).value});
    }
    for (std::uint32_t i = 0; i < token->outcomes_before; ++i)
      outcomes.push_back(batch->outcomes_at(i, 1));
  }
  tokens.append_range(outcomes);
  return tokens;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Rope trace({data, size});
  for (pt::PacketReader reader(trace, 0); !reader.at_end();) pt::payload_text(reader.next(), 0);
  const auto expected = digest(trace, nullptr, size % 2 == 0);
  for (const pt::VectorLexer& vectors : pt::usable_vector_lexers()) {
    if (digest(trace, &vectors, size % 2 == 0) != expected) std::abort();
  }
  return 0;
}
