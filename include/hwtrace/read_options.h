#pragma once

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
  std::optional<Address> address;
};

// Where to find code, besides the places that a recording names.
struct CodeOptions {
  std::vector<CodeFile> elf;  // executables, libraries, cores
  std::vector<CodeFile> raw;  // bare instruction bytes
  std::string sysroot;
  std::string guest_root;
};

struct OpenOptions {
  RawTraceOptions trace;
  CodeOptions code;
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
