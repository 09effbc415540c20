#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "hwtrace/types.h"
#include "image/code.h"
#include "image/module.h"

namespace hwtrace::image {

// A range of run-time addresses whose bytes never change. It lives as long as its AddressSpace.
class Mapping {
 public:
  Address start = 0;
  Address end = 0;
  const Module* module = nullptr;  // never null in an AddressSpace
  Address bias = 0;                // run-time address minus module address
  const Code* code = nullptr;      // null if the bytes were not recorded
  std::uint64_t offset = 0;        // of `start` in `code`

  Address module_address(Address address) const { return address - bias; }

  // Bytes from `address` to at most `end`; empty if they are not available. They can stop short
  // of `end`, at a page boundary.
  Bytes code_at(Address address) const;
  // Why code_at() gave nothing, and the option that supplies it.
  std::string why_missing() const;
};

// A mapping whose bias may depend on a file that need not be opened until code in it has run.
class LazyMapping {
 public:
  explicit LazyMapping(const Mapping& mapping) : mapping_(mapping) {}
  // The bias follows from where `file_offset` lies in the module.
  LazyMapping(const Mapping& mapping, std::uint64_t file_offset)
      : mapping_(mapping), file_offset_(file_offset) {}

  Address start() const { return mapping_.start; }
  Address end() const { return mapping_.end; }
  const Mapping& get() const;

 private:
  mutable Mapping mapping_;
  std::optional<std::uint64_t> file_offset_;
  mutable std::once_flag settled_;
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

  AddressSpace();
  // Begins with what `parent` holds at `time`, as after a fork.
  AddressSpace(const AddressSpace& parent, Nanoseconds time);
  ~AddressSpace();

  // Covers whatever was there. Calls come in time order, and before the first find().
  void map(Nanoseconds time, const LazyMapping& shared);
  void map(Nanoseconds time, const Mapping& mapping);
  // Code that the user supplied: `above` hides this space's mappings, `below` fills its holes.
  void set_layers(const AddressSpace* above, const AddressSpace* below);

  // The first mapping of an address also holds before its time, since a trace's clock lags.
  Hit find(Address address, Nanoseconds time) const;
  // Fills `to` with the code from `address` on, across mappings; returns how much there was.
  std::size_t read(Address address, Nanoseconds time, std::span<std::uint8_t> to) const;
  // Why there is no code at `address`, and the option that supplies it.
  std::string why_missing(Address address, Nanoseconds time) const;

  // How many ancestors a search may have to ask.
  std::size_t depth() const { return depth_; }

  // In time order. A mapping onto addresses that were always free is not a change.
  std::span<const CodeChange> changes() const;

 private:
  struct Step {
    Nanoseconds time = 0;
    const LazyMapping* mapping = nullptr;
  };
  class Index;

  const Index& index() const;
  Hit find_recorded(Address address, Nanoseconds time) const;

  const AddressSpace* parent_ = nullptr;
  Nanoseconds fork_time_ = 0;
  std::size_t depth_ = 0;
  const AddressSpace* above_ = nullptr;
  const AddressSpace* below_ = nullptr;
  std::vector<Step> steps_;
  std::vector<std::unique_ptr<LazyMapping>> owned_;
  mutable std::once_flag indexed_;
  mutable std::unique_ptr<const Index> index_;
};

}  // namespace hwtrace::image
