#pragma once

#include "recording/recording.h"

// The readers behind open(). Each fills a Recording whose `name` is set and that owns `content`.
namespace hwtrace::recording {

// Maps a regular file for as long as `recording` lives.
Bytes load_file(Recording& recording, const std::string& path);
// A copy of one, as plain_text().
std::string load_text(Recording& recording, const std::string& path);

bool is_perf_data(Bytes content);
// `folder` is that of the directory form, or empty.
// If `content` is the whole of an open file, its `fd` makes a long one open faster.
void read_perf_data(Recording& recording, Bytes content, const std::string& folder, int fd = -1);
// perf records with no header, as libipt's tools keep sideband. Returns whether they are.
bool read_bare_perf_records(Recording& recording, Bytes content);

// A ring's bytes, oldest first, given its write position.
Rope unwrap_ring(Bytes ring, std::optional<std::uint64_t> position, const std::string& name);
// Adds a stream of bare Intel PT, timed if it has time stamps.
Stream& add_raw_stream(Recording& recording, Rope bytes, std::int32_t cpu);
TickRate rate_of(std::uint64_t ticks_per_second);

// Whether simple-pt's files PREFIX.sideband or PREFIX.cpuid exist.
bool has_simple_pt_files(const std::string& prefix);
// Adds a stream for each PREFIX.N.
void read_simple_pt_buffers(Recording& recording, const std::string& prefix);
// Applies PREFIX.cpuid and PREFIX.sideband to the streams.
void read_simple_pt_files(Recording& recording, const std::string& prefix);
void read_simple_pt_text(Recording& recording, std::string_view cpuid, std::string_view sideband);
// Only its mappings. `sideband` must outlive the recording.
void read_simple_pt_sideband(Recording& recording, std::string_view sideband);

// Adds a stream for each of simple-pt's dumps in a kernel log. Returns whether there was one.
bool read_kernel_log(Recording& recording, std::string_view log);

void read_coresight_snapshot(Recording& recording, const std::string& folder);

}  // namespace hwtrace::recording
