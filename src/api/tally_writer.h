#pragma once

#include "hwtrace/answers.h"
#include "image/catalog.h"
#include "output/part.h"

namespace hwtrace {

// What was asked of `coverage`, `profile` or `merge`, with the defaults filled in.
class TallyWriter {
 public:
  // Throws a UsageError if the options do not fit together. `timed`: the trace has times.
  TallyWriter(TallyOptions options, const CodeOptions& code, bool is_profile, bool timed);

  bool needs_stacks() const;
  bool needs_counts() const;
  bool needs_blocks() const { return format_ != TallyFormat::edges && format_ != TallyFormat::afl; }
  bool shows_time() const {
    return needs_stacks() && by_ == Measure::time && format_ != TallyFormat::part;
  }

  Findings write(output::Part part, Output& out);

 private:
  void select_modules(output::Part& part) const;
  std::vector<std::uint32_t> program_modules(analysis::Counts& counts);
  void write_lcov(output::Part& part, Output& out);
  void write_autofdo(output::Part& part, Output& out);
  void write_bolt(output::Part& part, Output& out) const;

  TallyOptions options_;
  const CodeOptions& code_;
  bool is_profile_;
  TallyFormat format_;
  Measure by_;
  std::optional<image::FileFinder> finder_;
  image::Catalog catalog_;
};

}  // namespace hwtrace
