#include "analysis/held_steps.h"

namespace hwtrace::analysis {

void HeldSteps::add(Steps more) {
  for (Step step : more.steps) {
    if (step.first == nullptr && step.instructions != 0) {
      Aside& aside = asides_.emplace_back(more.asides[step.instructions]);
      if (auto* forest = std::get_if<Forest>(&aside))
        forest->calls = forests_.emplace_back(forest->calls.begin(), forest->calls.end());
      step.instructions = asides_.size() - 1;
    }
    steps_.push_back(step);
  }
}

void HeldSteps::keep_sites(SiteKeeper& keeper) {
  for (Step& step : steps_) {
    keeper.keep(step.first);
    keeper.keep(step.exit);
  }
  for (std::vector<WholeCall>& calls : forests_) {
    for (WholeCall& call : calls) keeper.keep(call.caller);
  }
}

}  // namespace hwtrace::analysis
