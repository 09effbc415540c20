#pragma once

#include <vector>

#include "hwtrace/read_options.h"

namespace hwtrace::capture {

// A small static executable for this machine whose every step is known. It loops over a direct
// call, a conditional branch and, each fourth time, an indirect call.
class KnownProgram {
 public:
  struct Step {
    Address at = 0;
    Address next = 0;
    BranchKind kind = BranchKind::none;
  };

  explicit KnownProgram(std::uint16_t rounds);

  const std::vector<std::uint8_t>& file() const { return file_; }
  AddressRange code() const;  // the file is mapped whole, from `code().first`
  AddressRange leaf() const;  // the function that it calls
  const std::vector<Step>& steps() const { return steps_; }

 private:
  std::vector<std::uint8_t> file_;
  std::vector<Step> steps_;
  Address leaf_ = 0;
};

}  // namespace hwtrace::capture
