#pragma once

#include <memory_resource>

#include "base/large_pages.h"
#include "flow/sink.h"

namespace hwtrace::flow {

// Owns and numbers the blocks and hops of one Decoder, whatever the protocol.
class BlockStore {
 public:
  // `T` is Block or derives from it. Fills in the extent from `sizes`, which is copied.
  template <typename T = Block>
  T* new_block(Address start, Bytes sizes, BranchKind kind, Isa isa,
               const image::Mapping* mapping) {
    T* block = new (arena_.allocate(sizeof(T) + sizes.size(), alignof(T))) T;
    auto* kept = reinterpret_cast<std::uint8_t*>(block + 1);
    Address end = start;
    for (std::size_t i = 0; i < sizes.size(); ++i) end += kept[i] = sizes[i];
    static_cast<Block&>(*block) = {.start = start,
                                   .last = end - sizes.back(),
                                   .end = end,
                                   .mapping = mapping,
                                   .sizes = kept,
                                   .instruction_count = static_cast<std::uint32_t>(sizes.size()),
                                   .id = block_count_++,
                                   .kind = kind,
                                   .isa = isa};
    return block;
  }

  Hop* new_hop(const Block* block, Address target, bool taken) {
    return new (arena_.allocate(sizeof(Hop), alignof(Hop))) Hop{block, target, hop_count_++, taken};
  }

 private:
  static constexpr std::size_t first_arena_bytes = 32 << 10;

  std::pmr::monotonic_buffer_resource arena_{first_arena_bytes, large_pages()};
  std::uint32_t block_count_ = 0;
  std::uint32_t hop_count_ = 0;
};

}  // namespace hwtrace::flow
