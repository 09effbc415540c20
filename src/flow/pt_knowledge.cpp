#include "flow/pt_knowledge.h"

namespace hwtrace::flow {

CodeCache& PtKnowledge::code(const image::AddressSpace& space, Isa isa) {
  UsedCode& code = caches_.try_emplace({&space, isa}, space, isa, shared_).first->second;
  code.last_use = memo_.trace_bytes();
  return code.cache;
}

void PtKnowledge::flush_counts(CountSink& sink) {
  memo_.move_counts_to_hops();
  sink.on_counts(shared_.hops);
}

std::size_t PtKnowledge::idle_hops(std::uint64_t bytes) const {
  std::size_t hops = 0;
  for (const auto& [key, code] : caches_)
    hops += memo_.trace_bytes() - code.last_use > bytes ? code.cache.hop_count() : 0;
  return hops;
}

}  // namespace hwtrace::flow
