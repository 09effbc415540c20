#pragma once

#include <map>

#include "capture/ptrace/code_mirror.h"

namespace hwtrace::capture::soft {

// A restartable sequence: the kernel sends a thread that is preempted in it to `abort`.
struct CriticalSection {
  Address start = 0;
  Address end = 0;
  Address abort = 0;
  std::uint32_t signature = 0;
};

// Those of one address space. A program names each to the kernel just before it enters it, so its
// descriptor is found among the addresses in the code that leads there.
class CriticalSections {
 public:
  void set_signature(std::uint32_t signature) { signature_ = signature; }
  // Returns the section if `address` is that of a descriptor which was not known.
  const CriticalSection* consider(Address address, const CodeMirror& memory);
  void forget(Address start, Address end);

  bool empty() const { return by_end_.empty(); }
  std::vector<CriticalSection> all() const;
  const CriticalSection* find(Address pc) const;
  // The first address above `pc` where one begins or ends.
  Address next_boundary(Address pc) const;

 private:
  std::optional<std::uint32_t> signature_;
  std::map<Address, CriticalSection> by_end_;
};

}  // namespace hwtrace::capture::soft
