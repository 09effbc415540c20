#include "capture/soft/critical_sections.h"

#include <ranges>

#include <linux/rseq.h>

namespace hwtrace::capture::soft {

const CriticalSection* CriticalSections::consider(Address address, const CodeMirror& memory) {
  constexpr Address lowest_data = 0x10000;
  constexpr std::uint64_t longest = 4096;
  if (!signature_ || address < lowest_data || address % alignof(rseq_cs) != 0) return nullptr;
  const auto descriptor = memory.read<rseq_cs>(address);
  const std::uint64_t size = descriptor.post_commit_offset;
  const bool valid = descriptor.version == 0 && descriptor.flags == 0 && size - 1 < longest &&
                     memory.is_executable(descriptor.start_ip) &&
                     memory.is_executable(descriptor.abort_ip) &&
                     descriptor.abort_ip - descriptor.start_ip >= size;
  if (!valid) return nullptr;
  const CriticalSection section{descriptor.start_ip, descriptor.start_ip + size,
                                descriptor.abort_ip,
                                memory.read<std::uint32_t>(descriptor.abort_ip - 4)};
  // Other data can look like a descriptor, but will not lead to the signature that is registered.
  if (section.signature != signature_) return nullptr;
  const auto [entry, is_new] = by_end_.emplace(section.end, section);
  return is_new ? &entry->second : nullptr;
}

void CriticalSections::forget(Address start, Address end) {
  by_end_.erase(by_end_.upper_bound(start), by_end_.upper_bound(end));
}

std::vector<CriticalSection> CriticalSections::all() const {
  return by_end_ | std::views::values | std::ranges::to<std::vector>();
}

const CriticalSection* CriticalSections::find(Address pc) const {
  const auto next = by_end_.upper_bound(pc);
  return next != by_end_.end() && next->second.start <= pc ? &next->second : nullptr;
}

Address CriticalSections::next_boundary(Address pc) const {
  const auto next = by_end_.upper_bound(pc);
  if (next == by_end_.end()) return ~Address{0};
  return next->second.start > pc ? next->second.start : next->second.end;
}

}  // namespace hwtrace::capture::soft
