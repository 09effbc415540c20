#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hwtrace/record.h"
#include "image/module.h"

namespace hwtrace::capture {

struct Place {
  std::string symbol;  // if empty, `offset` is an address
  std::uint64_t offset = 0;
};

// One use of --filter, --stop-in, --start-at, --stop-at or --snapshot-at.
struct Selector {
  enum class Role : std::uint8_t { filter, stop_in, start, stop, snapshot };

  Role role = Role::filter;
  std::string option;          // as it was given, for messages
  std::string file;            // if empty, any file; else addresses are its link-time ones
  std::optional<Place> first;  // none for a whole file
  std::optional<Place> end;    // of PLACE-PLACE, which leaves it out

  bool is_range() const { return role == Role::filter || role == Role::stop_in; }
  // The run-time addresses, if it needs no file.
  std::optional<AddressRange> absolute() const;
  bool applies_to(const std::string& path) const;
  // At module addresses; a PLACE gives ranges of one byte. Throws if it must be one and is several.
  std::vector<AddressRange> find_in(const image::Module& module) const;
};

// Throws UsageError for one that is malformed.
std::vector<Selector> selectors_of(const RecordOptions& options);

}  // namespace hwtrace::capture
