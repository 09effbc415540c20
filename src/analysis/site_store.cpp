#include "analysis/site_store.h"

#include <memory>

#include "base/fail.h"

namespace hwtrace::analysis {

Site& SiteTable::make_room_for(std::uint32_t block) {
  while (block / page_size >= pages_.size()) {
    if (block >> id_bits != 0) {
      fail("the trace runs over {} blocks of code at once; select less with --pid or --time",
           1U << id_bits);
    }
    pages_.push_back(std::pmr::polymorphic_allocator<Site>(&memory_).allocate(page_size));
    std::uninitialized_value_construct_n(pages_.back(), page_size);
  }
  return pages_[block / page_size][block % page_size];
}

void SiteKeeper::keep(const Site*& site) {
  if (site == nullptr) return;
  const Site*& copy = by_original_[site];
  if (copy == nullptr) copy = &copies_.emplace_back(*site);
  site = copy;
}

}  // namespace hwtrace::analysis
