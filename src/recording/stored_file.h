#pragma once

#include <functional>
#include <string_view>

#include "hwtrace/sideband.h"
#include "recording/recording.h"

// A whole file inside a recording, for one that a reader could not find by its path: a deleted
// program, a container's or a guest's, a JIT's /tmp/perf-PID.map.
namespace hwtrace::recording {

inline constexpr std::uint16_t stored_file_kind = 3;

// Gives the records to write, in order.
void store_file(std::int32_t machine, std::string_view path, Bytes content,
                const std::function<void(sideband::Private)>& write);

// Moves the complete ones from `private_records` to `files`.
void collect_stored_files(Recording& recording);

}  // namespace hwtrace::recording
