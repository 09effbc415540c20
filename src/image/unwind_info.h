#pragma once

#include <vector>

#include "image/elf_file.h"
#include "image/module.h"

namespace hwtrace::image {

// A function, or a part of one, as .eh_frame lists it.
struct UnwindEntry {
  Address start = 0;
  std::uint64_t size = 0;
  Address exception_table = 0;  // 0 if it has none
  bool has_frame = false;       // at its first address, so no call leads there
};

// Those before the first damage, if there is any.
std::vector<UnwindEntry> unwind_entries(const ElfFile& file);

// By ascending start.
std::vector<LandingPad> read_landing_pads(const ElfFile& file);

}  // namespace hwtrace::image
