#pragma once

#include "analysis/counts.h"
#include "analysis/profile.h"
#include "hwtrace/answers.h"
#include "output/columns.h"

// The formats that are made of the costs of stacks.
namespace hwtrace::output {

inline std::uint64_t amount_of(const analysis::Cost& cost, Measure by) {
  return by == Measure::time ? cost.time : cost.instructions;
}

// A row for each function, dearest first.
class FunctionList {
 public:
  // Counts alone tell neither time nor totals.
  explicit FunctionList(const analysis::Counts& counts);
  FunctionList(const analysis::Profile& profile, Measure by);

  static Columns columns(const RowFormat& rows, bool with_stacks);
  static bool needs_stacks(const RowFormat& rows);

  void write(const TallyOptions& options, Output& out) const;

 private:
  struct Row {
    analysis::Profile::Function function;
    analysis::Profile::Totals totals;
  };

  void sort();
  std::string table_text(const TallyOptions& options, bool colour) const;
  std::string threads_text(bool colour) const;
  std::string guests_text(bool colour) const;

  std::vector<Row> rows_;
  analysis::Cost whole_;
  const analysis::Profile* profile_ = nullptr;
  Measure by_ = Measure::instructions;
};

void write_folded(const analysis::Profile& profile, Measure by, Output& out);
void write_pprof(const analysis::Profile& profile, Measure by, Output& out);

}  // namespace hwtrace::output
