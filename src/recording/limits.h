#pragma once

#include <cstdint>

#include "hwtrace/error.h"

namespace hwtrace::recording {

// Unlike damage, which costs one record, this ends the reading.
class LimitError : public Error {
 public:
  using Error::Error;
};

}  // namespace hwtrace::recording

// What a recording may hold. docs/limits.md states these to users.
namespace hwtrace::recording::limit {

inline constexpr std::size_t events = 65'536;  // perf_event_attr entries
inline constexpr std::size_t threads = 1'000'000;
inline constexpr std::size_t streams = 1'000'000;
inline constexpr std::size_t changes = 4'000'000;  // mappings, code versions, names and forks
inline constexpr std::size_t trace_units = 4096;
inline constexpr std::size_t fork_depth = 1024;  // generations that each map code, without an exec
inline constexpr std::size_t guests = 1024;
inline constexpr std::size_t damaged_records = 10'000;

// Compressed records may expand to this many times their size, plus the allowance.
inline constexpr std::uint64_t expansion = 200;
inline constexpr std::uint64_t expansion_allowance = 16 << 20;

inline constexpr std::uint64_t text_file_bytes = 1 << 30;

}  // namespace hwtrace::recording::limit
