#include "image/code.h"

#include <algorithm>

namespace hwtrace::image {

std::string Code::why_missing() const {
  return "the recording holds no code there; supply it with --elf FILE[:BASE] or --raw FILE:ADDR";
}

Bytes CallbackCode::bytes_at(std::uint64_t address) const {
  const Address start = address & ~(page_size - 1);
  const std::scoped_lock lock(mutex_);
  auto page = pages_.find(start);
  if (page == pages_.end()) {
    std::vector<std::uint8_t> bytes(page_size);
    bytes.resize(std::min<std::size_t>(reader_(start, bytes), page_size));
    // The caller may have the page by the next time it is needed.
    if (bytes.empty()) return {};
    page = pages_.emplace(start, std::move(bytes)).first;
  }
  return MemoryCode(page->second).bytes_at(address - start);
}

std::string CallbackCode::why_missing() const { return "the code reader has no bytes for it"; }

}  // namespace hwtrace::image
