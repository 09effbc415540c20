#pragma once

#include <string>

#include "hwtrace/types.h"
#include "image/module.h"

namespace hwtrace::image {

// A range of run-time addresses whose bytes never change. It lives as long as its AddressSpace.
class Mapping {
 public:
  Address start = 0;
  Address end = 0;
  const Module* module = nullptr;  // never null in an AddressSpace
  Address bias = 0;                // run-time address minus module address

  Address module_address(Address address) const { return address - bias; }

  // The bytes from `address` to at most `end`; empty if they are not available.
  Bytes code_at(Address address) const;
  // Why code_at() gave nothing, and the option that supplies it.
  std::string why_missing() const;
};

// From `time` on, the addresses from `start` up to `end` hold other code than before, or none.
struct CodeChange {
  Nanoseconds time = 0;
  Address start = 0;
  Address end = 0;
};

// The code of one process image, or of one kernel, over time. Once built, it is safe to read
// from several threads.
class AddressSpace {
 public:
  struct Hit {
    const Mapping* mapping = nullptr;  // null if nothing is mapped
    Address end = 0;                   // where it ends, or a newer mapping begins to cover it
  };

  Hit find(Address address, Nanoseconds time) const;

  // In time order. A mapping onto addresses that were always free is not a change.
  std::span<const CodeChange> changes() const;
};

}  // namespace hwtrace::image
