#pragma once

#include <optional>

#include "hwtrace/read_options.h"

namespace hwtrace::pt {

// The errata whose traces are also valid, with another meaning, on other CPUs. The rest (BDM70,
// SKD010, SKL014, APL11, APL12) give sequences that no sound unit writes, so the decoder works
// around them on any CPU.
struct Errata {
  bool bdm64 = false;   // a branch right before a TSX abort has a wrong target
  bool skd007 = false;  // an OVF cuts a CYC after its first byte
  bool skd022 = false;  // a VM entry that clears TraceEn writes a FUP before the TIP.PGD
  bool skl168 = false;  // a CYC, and perhaps an MTC, is lost before a PSB
  bool skz84 = false;   // a TMA in a guest has wrong fields and a stray byte after it
};

Errata errata_of(const std::optional<CpuModel>& cpu);

}  // namespace hwtrace::pt
