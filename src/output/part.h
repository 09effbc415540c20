#pragma once

#include <optional>

#include "analysis/counts.h"
#include "analysis/profile.h"
#include "hwtrace/output.h"

namespace hwtrace::output {

// All that `coverage` or `profile` found, in a form that adds up.
struct Part {
  struct Shard {
    std::uint64_t recording = 0;  // a fingerprint of it, and of what was selected from it
    std::uint32_t count = 1;
    std::uint32_t number = 1;

    auto operator<=>(const Shard&) const = default;
  };

  bool is_profile = false;
  std::vector<Shard> shards;
  Findings findings;
  analysis::Counts counts;
  std::optional<analysis::Profile> stacks;
};

void write_part(const Part& part, Output& out);
// Throws an Error that names `name` if the bytes are no whole part.
Part read_part(Bytes bytes, const std::string& name);

}  // namespace hwtrace::output
