#include "base/large_pages.h"

#include <sys/mman.h>

#include "base/bytes.h"

namespace hwtrace {
namespace {

constexpr std::size_t huge_page_size = 2 << 20;
// Clearing a huge page takes about as long as the faults of this much in small ones. So each
// allocation begins with as many small pages, and what is little used stays cheap.
constexpr std::size_t lead_size = 512 << 10;

std::size_t mapped_size(std::size_t size) {
  return lead_size + align_up(size - lead_size, huge_page_size);
}

// It maps memory itself: the heap would keep what is freed, and fill the room that is only
// reserved.
class LargePages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (size <= most_small_allocation) return heap_->allocate(size, alignment);
    size = mapped_size(size);
    void* mapped = ::mmap(nullptr, size + huge_page_size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    const std::size_t skipped =
        -(reinterpret_cast<std::uintptr_t>(mapped) + lead_size) % huge_page_size;
    char* memory = static_cast<char*>(mapped) + skipped;
    ::munmap(mapped, skipped);
    ::munmap(memory + size, huge_page_size - skipped);
#ifdef MADV_HUGEPAGE
    ::madvise(memory + lead_size, size - lead_size, MADV_HUGEPAGE);
#endif
    return memory;
  }

  void do_deallocate(void* memory, std::size_t size, std::size_t alignment) override {
    if (size <= most_small_allocation) return heap_->deallocate(memory, size, alignment);
    ::munmap(memory, mapped_size(size));
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::pmr::memory_resource* heap_ = std::pmr::new_delete_resource();
};

LargePages resource;

}  // namespace

std::pmr::memory_resource* large_pages() { return &resource; }

}  // namespace hwtrace
