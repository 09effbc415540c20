#pragma once

#include <map>

#include "flow/memo.h"

namespace hwtrace::flow {

// What a Decoder has learnt about x86 code, shared by all the streams that it decodes.
class PtKnowledge {
 public:
  PtKnowledge(BlockStore& store, std::size_t memo_bytes)
      : shared_{store}, memo_(shared_.hops, memo_bytes) {}

  CodeCache& code(const image::AddressSpace& space, Isa isa);
  HopTable& hops() { return shared_.hops; }
  CodeGraph& graph() { return shared_.graph; }
  Memo& memo() { return memo_; }

  std::uint64_t code_moves() const { return shared_.moves; }

  // Gives all counts, and resets them.
  void flush_counts(CountSink& sink);
  // The hops of the address spaces that the last `bytes` of trace have not asked for.
  std::size_t idle_hops(std::uint64_t bytes) const;

 private:
  struct UsedCode {
    UsedCode(const image::AddressSpace& space, Isa isa, CodeCache::Shared& shared)
        : cache(space, isa, shared) {}

    CodeCache cache;
    std::uint64_t last_use = 0;  // in bytes of trace
  };

  CodeCache::Shared shared_;
  Memo memo_;
  std::map<std::pair<const image::AddressSpace*, Isa>, UsedCode> caches_;
};

}  // namespace hwtrace::flow
