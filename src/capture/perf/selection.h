#pragma once

#include "capture/kernel_code.h"
#include "capture/perf/holder.h"
#include "capture/process.h"
#include "pt/gate.h"

namespace hwtrace::capture::perf {

struct FilePlace {
  std::string path;
  std::uint64_t offset = 0;
};

// Where the filters and triggers of a session lie. They must be set before tracing starts, so
// `holder` first runs a command until it has mapped the code that they name.
class Selection {
 public:
  Selection(Recorder& recorder, Target& target, Holder& holder, const KernelCode* kernel,
            unsigned address_ranges);

  const std::string& filter_text() const { return filter_text_; }
  const pt::Gate& gate() const { return gate_; }
  // For an address of the gate that only stands for a place in a library that is loaded later.
  std::optional<FilePlace> unmapped_place(Address address) const;

 private:
  const MemoryRegion* region_of(const AddressRange& range) const;
  void map_process(std::int32_t pid);
  void map_files_loaded_later();
  void map(const MemoryRegion& region, std::int32_t pid);
  std::string range_text(const AddressRange& range, bool stops) const;

  Recorder& recorder_;
  pt::Gate gate_;
  std::vector<MemoryRegion> regions_;
  std::string filter_text_;
};

}  // namespace hwtrace::capture::perf
