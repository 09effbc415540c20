#pragma once

#include <cstddef>
#include <cstdint>

namespace hwtrace {

// For tables of open addressing, which std::hash would crowd: it leaves a number as it is.
struct NumberHash {
  std::size_t operator()(std::uint64_t number) const { return number * 0x9e3779b97f4a7c15 >> 32; }
  std::size_t operator()(const void* pointer) const {
    return (*this)(std::uint64_t{reinterpret_cast<std::uintptr_t>(pointer)});
  }
};

}  // namespace hwtrace
