#include "capture/soft/cover_plan.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "capture/process.h"
#include "image/elf_file.h"
#include "image/module.h"
#include "pt/gate.h"
#include "x86/instruction.h"

namespace hwtrace::capture::soft {
namespace {

// Old linkers put constants in the segment of the code.
bool plan_whole_region(const image::ElfFile& file, const MemoryRegion& region,
                       std::vector<AddressRange>& plan) {
  for (const image::Section& section : file.sections()) {
    const image::Segment* const segment = file.segment_at(section.address);
    if (!section.executable || section.size == 0 || !segment) continue;
    const Address start =
        region.start + (section.address - segment->address + segment->offset) - region.file_offset;
    const AddressRange part{std::max(start, region.start),
                            std::min(start + section.size, region.end) - 1};
    if (part.first <= part.last) plan.push_back(part);
  }
  return !file.sections().empty();
}

// Only what lies in functions, since assembly keeps tables between them. A range may begin in the
// middle of an instruction.
bool plan_functions(const image::Module& module, Address bias, const AddressRange& range,
                    std::vector<AddressRange>& plan) {
  constexpr std::size_t widest_padding = 64;
  const std::span<const image::Symbol> symbols = module.symbols();
  for (Address at = range.first - bias; at + bias <= range.last;) {
    const image::Symbol* function = module.symbol_at(at);
    if (!function || at >= function->start + function->size) {
      const auto next = std::ranges::upper_bound(symbols, at, {}, &image::Symbol::start);
      const Address end =
          std::min(next != symbols.end() ? next->start : no_address, range.last - bias + 1);
      if (end - at >= widest_padding || at + bias == range.first) return false;
      plan.push_back({at + bias, end + bias - 1});
      at = end;
      continue;
    }
    Address first = function->start;
    while (first < at) {
      const auto instruction = x86::decode(module.file_code_at(first), first, Isa::x86_64);
      if (instruction.status != x86::DecodeStatus::ok) return false;
      first += instruction.size;
    }
    at = function->start + function->size;
    const AddressRange part{first + bias, std::min(at + bias - 1, range.last)};
    if (part.first <= part.last) plan.push_back(part);
  }
  return true;
}

}  // namespace

std::optional<std::vector<AddressRange>> plan_covers(pid_t tid,
                                                     const std::vector<AddressRange>& ranges,
                                                     bool skips_unmapped) try {
  const std::vector<MemoryRegion> regions = memory_regions(tid);
  std::map<std::string, std::unique_ptr<image::Module>> modules;
  std::vector<AddressRange> plan;
  for (const AddressRange& range : ranges) {
    const auto region = std::ranges::upper_bound(regions, range.first, {}, &MemoryRegion::end);
    const bool mapped =
        region != regions.end() && region->start <= range.last && region->executable;
    if (!mapped && skips_unmapped) continue;
    if (!mapped || range.first < region->start || range.last >= region->end) return std::nullopt;
    if (!region->has_file() || region->writable || region->shared) return std::nullopt;
    const std::string path = path_to_open(tid, *region);
    if (range.first == region->start && range.last + 1 == region->end) {
      if (!plan_whole_region(image::ElfFile(path), *region, plan)) return std::nullopt;
      continue;
    }
    auto& module = modules[path];
    if (!module) module = image::open_elf(path);
    const Address bias =
        region->start - module->address_of(region->file_offset, region->end - region->start);
    if (!plan_functions(*module, bias, range, plan)) return std::nullopt;
  }
  return pt::joined(std::move(plan));
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace hwtrace::capture::soft
