#include "capture/perf/selection.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "capture/controls.h"
#include "capture/places.h"
#include "capture/pt_hardware.h"
#include "image/elf_file.h"

namespace hwtrace::capture::perf {
namespace {

// A file that is not mapped yet is placed here, where no code can be, to look up its names.
constexpr Address first_pretended_address = Address{1} << 60;
constexpr Address pretended_file_size = Address{1} << 40;

}  // namespace

Selection::Selection(Recorder& recorder, Target& target, Holder& holder, const KernelCode* kernel,
                     unsigned address_ranges)
    : recorder_(recorder), gate_(recorder.controls().new_gate()) {
  // With --comm it is held too, so that it is traced from its start if it has that name.
  if (!gate_.selects() && recorder.controls().all_found() && recorder.options().comm.empty())
    return;
  if (kernel != nullptr) recorder.controls().map_kernel(gate_, kernel->symbols());
  try {
    if (target.pid() && recorder.options().cpus.empty()) {
      if (target.is_launched()) holder.hold(target);
      do {
        map_process(*target.pid());
      } while (holder.holds() && !recorder.controls().all_found() &&
               holder.run_to_next_loader_call());
      map_files_loaded_later();
    }
    recorder.controls().check_all_found();
    for (const HardwareRange& range : hardware_ranges(gate_, address_ranges)) {
      filter_text_ += (filter_text_.empty() ? "" : ",") + range_text(range.range, range.stops);
    }
  } catch (const Error& error) {
    if (recorder.controls().all_found()) throw;
    fail("{}; for a library that is loaded later, give its path after the @", error.what());
  }
}

const MemoryRegion* Selection::region_of(const AddressRange& range) const {
  const auto region = std::ranges::find_if(regions_, [&](const MemoryRegion& candidate) {
    return candidate.start <= range.first && range.last < candidate.end;
  });
  return region != regions_.end() ? &*region : nullptr;
}

std::optional<FilePlace> Selection::unmapped_place(Address address) const {
  const MemoryRegion* const region = region_of({address, address});
  if (!region || region->start < first_pretended_address) return std::nullopt;
  return FilePlace{region->path, address - region->start + region->file_offset};
}

void Selection::map_process(std::int32_t pid) {
  for (const MemoryRegion& region : memory_regions(pid)) {
    const auto is_same = [&](const MemoryRegion& known) {
      return known.start == region.start && known.end == region.end;
    };
    if (region.executable && region.has_file() && std::ranges::none_of(regions_, is_same))
      map(region, pid);
  }
}

void Selection::map_files_loaded_later() {
  Address base = first_pretended_address;
  for (const Selector& selector : selectors_of(recorder_.options())) {
    const auto is_named = [&](const MemoryRegion& known) {
      return selector.applies_to(known.path);
    };
    if (std::ranges::any_of(regions_, is_named) || access(selector.file.c_str(), R_OK) != 0)
      continue;
    const image::ElfFile file(selector.file);
    for (const image::Segment& segment : file.segments()) {
      if (!segment.executable) continue;
      map({.start = base + segment.offset,
           .end = base + segment.offset + segment.size,
           .file_offset = segment.offset,
           .path = std::filesystem::canonical(selector.file)},
          getpid());
    }
    base += pretended_file_size;
  }
}

void Selection::map(const MemoryRegion& region, std::int32_t pid) {
  const std::string path = path_to_open(pid, region);
  recorder_.controls().map(gate_, mapping_of(pid, region), path);
  regions_.push_back(region);
  regions_.back().path = path;
}

// The kernel takes user code by file and offset, and follows that through every mapping.
std::string Selection::range_text(const AddressRange& range, bool stops) const {
  const char* action = stops ? "stop" : "filter";
  const std::uint64_t size = range.last - range.first + 1;
  if (is_kernel_address(range.first)) {
    if (!levels_of(recorder_.options()).kernel) fail_usage("a range in the kernel needs --kernel");
    return fmt::format("{} {:#x}/{:#x}", action, range.first, size);
  }
  const MemoryRegion* const region = region_of(range);
  if (!region) {
    fail(
        "the perf source takes a range of user code only within one file of one process, which "
        "{:x}-{:x} is not",
        range.first, range.last + 1);
  }
  if (region->path.find_first_of(" ,\n") != std::string::npos) {
    fail("the kernel cannot take a space or a comma in the path of a filter; copy {} elsewhere",
         region->path);
  }
  return fmt::format("{} {:#x}/{:#x}@{}", action, range.first - region->start + region->file_offset,
                     size, region->path);
}

}  // namespace hwtrace::capture::perf
