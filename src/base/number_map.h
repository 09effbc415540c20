#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <utility>

#include "base/large_pages.h"

namespace hwtrace {

// std::hash leaves a number as it is, which would crowd a table of open addressing.
struct NumberHash {
  std::size_t operator()(std::uint64_t number) const { return number * 0x9e3779b97f4a7c15 >> 32; }
  std::size_t operator()(const void* pointer) const {
    return (*this)(std::uint64_t{reinterpret_cast<std::uintptr_t>(pointer)});
  }
  template <typename First, typename Second>
  std::size_t operator()(const std::pair<First, Second>& pair) const {
    return (*this)((std::uint64_t{(*this)(pair.first)} << 16) + pair.second);
  }
};

// For hot paths. Its keys are numbers, pointers, or pairs that end in a number.
template <typename Key, typename Value>
using NumberMap = tsl::robin_map<Key, Value, NumberHash, std::equal_to<>,
                                 LargePageAllocator<std::pair<Key, Value>>>;

}  // namespace hwtrace
