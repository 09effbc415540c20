#include "base/large_pages.h"

#include <sys/mman.h>

#include "base/bytes.h"

namespace hwtrace {
namespace {

constexpr std::size_t huge_page_size = 2 << 20;
// Clearing a huge page takes about as long as the faults of this much in small ones. So each
// allocation begins with as many small pages, and what is little used stays cheap.
constexpr std::size_t lead_size = 512 << 10;

std::size_t padded_size(std::size_t size) {
  return huge_page_size + align_up(size - lead_size, huge_page_size);
}

class LargePages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (size <= 2 * lead_size) return heap_->allocate(size, alignment);
    auto* huge =
        static_cast<char*>(heap_->allocate(padded_size(size), huge_page_size)) + huge_page_size;
#ifdef MADV_HUGEPAGE
    ::madvise(huge, padded_size(size) - huge_page_size, MADV_HUGEPAGE);
#endif
    return huge - lead_size;
  }

  void do_deallocate(void* memory, std::size_t size, std::size_t alignment) override {
    if (size <= 2 * lead_size) return heap_->deallocate(memory, size, alignment);
    heap_->deallocate(static_cast<char*>(memory) + lead_size - huge_page_size, padded_size(size),
                      huge_page_size);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::pmr::memory_resource* heap_ = std::pmr::new_delete_resource();
};

LargePages resource;

}  // namespace

std::pmr::memory_resource* large_pages() { return &resource; }

}  // namespace hwtrace
