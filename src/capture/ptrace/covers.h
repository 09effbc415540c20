#pragma once

#include <vector>

#include "base/unique_fd.h"
#include "hwtrace/types.h"

namespace hwtrace::capture {

inline constexpr std::uint8_t breakpoint_opcode = 0xcc;

// Code of one address space that is overwritten with INT3, so that any way into it traps.
class Covers {
 public:
  bool in_place() const { return in_place_; }

  // `tid` is any of its threads. False if the code cannot be written.
  bool add(pid_t tid, Address start, std::size_t size);
  void lift();
  // In a process that was forked from this one.
  void lift_in_copy(pid_t child) const;
  // Whether an INT3 that has trapped at this address was one of these, even if it is now lifted.
  bool owns(Address address) const;

 private:
  struct Cover {
    Address start = 0;
    std::vector<std::uint8_t> own_code;
  };

  static void restore(const UniqueFd& memory, const Cover& cover, bool only_if_whole);

  UniqueFd memory_;
  std::vector<Cover> covers_;
  bool in_place_ = false;
};

}  // namespace hwtrace::capture
