#pragma once

#include <map>

#include "flow/sink.h"
#include "hwtrace/trace.h"

namespace hwtrace::analysis {

// The cause of a gap and its fix, printable.
std::string advice_for(const Event& gap, const flow::Context& context);

// Joins totals that share a cause, and puts the most frequent first.
void merge_gaps(std::vector<GapTotal>& into, std::span<const GapTotal> more);

// Sums gaps by cause, cheaply enough for millions of them.
class GapLedger {
 public:
  void add(const Event& gap, const flow::Context& context);
  void add_to(std::vector<GapTotal>& totals) const;

 private:
  std::map<std::pair<GapReason, const image::Mapping*>, GapTotal> totals_;
};

}  // namespace hwtrace::analysis
