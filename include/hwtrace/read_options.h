#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hwtrace/types.h"

namespace hwtrace {

struct CpuModel {
  unsigned family = 0;
  unsigned model = 0;
  unsigned stepping = 0;
};

// Both ends are inside, as in the trace unit's registers.
struct AddressRange {
  Address first = 0;
  Address last = 0;

  bool contains(Address address) const { return first <= address && address <= last; }
};

// What a raw trace cannot say about itself. Set fields override what a recording says.
struct RawTraceOptions {
  std::optional<CpuModel> cpu;
  std::optional<std::uint64_t> wrap;  // a ring's write position
  std::vector<AddressRange> filters;
  std::optional<unsigned> mtc_period;
  std::optional<unsigned> nominal_ratio;
  std::optional<std::uint32_t> tsc_ctc_numerator;    // CPUID.0x15:EBX
  std::optional<std::uint32_t> tsc_ctc_denominator;  // CPUID.0x15:EAX
  std::optional<std::uint64_t> tsc_hz;
};

struct CodeFile {
  std::string path;
  std::optional<Address> address;  // of its first byte, or of an ELF file's lowest segment
};

// Code in the caller's memory, which must outlive whatever is opened with it.
struct CodeBuffer {
  Address address = 0;
  Bytes bytes;
};

// Copies the code at `address` into `to`, and returns how many bytes it has. It is asked once for
// each 4 KiB page, by one thread at a time.
using CodeReader = std::function<std::size_t(Address address, std::span<std::uint8_t> to)>;

// Where to find code, besides the places that a recording names.
struct CodeOptions {
  std::vector<CodeFile> elf;  // executables, libraries, cores
  std::vector<CodeFile> raw;  // bare instruction bytes
  std::string sysroot;        // the traced machine's root folder
  std::string guest_root;     // a guest's root folder, or a folder with one for each machine
  std::string kallsyms;       // a copy of the traced machine's /proc/kallsyms
  std::string guest_kallsyms;
  std::vector<CodeBuffer> memory;
  CodeReader reader;  // for addresses that nothing else covers
};

// A perf.data that was recorded inside a guest: its sideband, and its trace if it has one.
// The guest's time stamp counter is the host's times `tsc_scale`, plus `tsc_offset`.
struct GuestFile {
  std::string path;
  std::int32_t machine = 0;  // the host's pid for the virtual machine
  std::int64_t tsc_offset = 0;
  double tsc_scale = 1;
};

struct OpenOptions {
  RawTraceOptions trace;
  CodeOptions code;
  std::vector<GuestFile> guests;
};

// Which part of a recording to decode. An empty list selects all.
struct Selection {
  std::vector<std::int32_t> pids;
  std::vector<std::int32_t> tids;
  std::vector<std::int32_t> machines;
  std::vector<std::int32_t> vcpus;
  Nanoseconds from = 0;
  Nanoseconds to = end_of_time;  // not included
  unsigned shard = 1;            // from 1 to `shard_count`
  unsigned shard_count = 1;
};

struct DecodeOptions {
  Selection selection;
  unsigned threads = 0;  // 0: one for each core
  bool memo = true;
};

}  // namespace hwtrace
