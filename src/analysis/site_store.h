#pragma once

#include <deque>
#include <memory_resource>
#include <vector>

#include "analysis/site.h"

namespace hwtrace::analysis {

// The sites of one Decoder's blocks, by Block::id. They never move.
class SiteTable {
 public:
  static constexpr unsigned id_bits = 26;

  // Until it is filled in, it has no function.
  Site& make_room_for(std::uint32_t block);
  const Site* find(std::uint32_t block) const {
    return pages_[block / page_size] + block % page_size;
  }

 private:
  static constexpr std::uint32_t page_size = 256;

  std::pmr::monotonic_buffer_resource memory_{large_pages()};
  std::vector<Site*> pages_;
};

// Holds the few sites that are still in use when their table goes.
class SiteKeeper {
 public:
  // Points `site`, which may be null, to a copy that lives as long as this does.
  void keep(const Site*& site);

 private:
  std::deque<Site> copies_;
  NumberMap<const void*, const Site*> by_original_;
};

}  // namespace hwtrace::analysis
