#pragma once

#include <vector>

#include "analysis/site_store.h"
#include "analysis/step.h"

namespace hwtrace::analysis {

// A copy of steps that must outlive their batch.
class HeldSteps {
 public:
  void add(Steps more);
  void keep_sites(SiteKeeper& keeper);

  bool empty() const { return steps_.empty(); }
  Steps steps() { return {steps_, asides_}; }

 private:
  std::vector<Step> steps_;
  std::vector<Aside> asides_ = {Aside()};
  std::vector<std::vector<WholeCall>> forests_;
};

}  // namespace hwtrace::analysis
