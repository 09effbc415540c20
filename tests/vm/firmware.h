#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "hwtrace/types.h"
#include "support/workspace.h"

namespace hwtrace::test {

using Flow = std::vector<Address>;

// programs/modes.asm, and the flow that it has by construction.
class Firmware {
 public:
  explicit Firmware(const Workspace& workspace);

  // The QEMU command that runs it.
  static std::string command();

  Address operator[](const std::string& label) const { return labels_.at(label); }
  // The instructions from one label up to another.
  Flow run(const std::string& from, const std::string& to) const;

  // All that runs, but for the timer's handler.
  Flow expected() const;
  // Takes each whole run of the timer's handler out of `flow`, and returns how many there were.
  unsigned remove_timer(Flow& flow) const;
  // As the guest itself counted them in its last run.
  unsigned timer_interrupts() const;

 private:
  const Workspace& workspace_;
  std::map<std::string, Address> labels_;
  std::set<Address> instructions_;
};

}  // namespace hwtrace::test
