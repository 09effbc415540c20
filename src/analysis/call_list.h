#pragma once

#include <vector>

#include "analysis/call_chunk.h"
#include "analysis/function_query.h"
#include "hwtrace/answers.h"

namespace hwtrace::analysis {

// What rows have only on request.
struct CallDetails {
  bool ancestors = false;
  bool starts = false;
  bool callers = false;
};

// Packs calls into chunks. One pass is enough, unless a stack grows roots that would have changed
// the choice of rows, or the chunks cannot be kept until it ends.
class CallLister final : public StackListener {
 public:
  CallLister(const CallsOptions& options, const CallDetails& details, std::size_t chunk_calls);

  // Between batches of steps. True if a chunk has ended: it is then swapped with `chunk`.
  bool end_chunk(bool even_if_short, CallChunk& chunk);

  // For the rest of the first pass, it only notes what a second one needs.
  void stop_listing() { is_listing_ = false; }
  bool is_listing() const { return is_listing_; }

  // If it has stopped listing, the reader is for the chunks of a second pass, which foresees
  // `roots`. Throws if a function or module that the user named was not seen.
  CallReader end_first_pass(const FunctionTable& functions, const Roots& roots);

  void on_forest(Stack& stack, const Forest& forest) override;
  void on_stretch(const Stack& stack) override;
  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& stack, const Call& call, Ending ending) override;
  void on_gap(const Stack& stack, const Event& gap) override;

 private:
  bool is_chosen(const Function& function);
  bool is_in_chosen_module(const Function& function);
  CallRun& add_run(const Stack& stack, CallRun::Kind kind);
  void start_run(const Stack& stack, const Function& function, std::uint32_t depth,
                 std::uint64_t serial);
  bool fits_run(const Function& function, std::uint32_t depth) const;
  std::uint32_t entry_of(const Function& function, std::uint32_t depth, unsigned flags,
                         bool changes_module) const;
  std::uint32_t packed_end(const CallEnd& end);
  std::uint32_t add_wide_end(CallEnd end);
  std::uint32_t add_row(const Stack& stack, std::uint32_t depth, bool is_ancestor);
  void add_rows(const Stack& stack, std::span<const WholeCall> calls);
  void drop_last_row();

  const CallsOptions& options_;
  CallDetails details_;
  std::size_t chunk_calls_;
  std::vector<FunctionQuery> queries_;
  std::vector<std::uint8_t> module_verdicts_;  // by Function::id
  bool depends_on_roots_;
  bool lists_all_plainly_;

  bool is_first_pass_ = true;
  bool is_listing_ = true;
  std::uint64_t next_serial_ = 0;
  std::uint64_t chunk_serial_ = 0;
  std::deque<LongCall> long_calls_;
  CallChunk chunk_;
  CallRun run_;  // that of the last row; with no owner if the next needs a new one
  std::uint32_t chosen_depth_ = 0;  // for the next row
  std::optional<std::uint32_t> listed_stack_;
  std::vector<std::uint32_t> chosen_depths_;  // by Stack::id: 1 + that of the outermost chosen call
};

}  // namespace hwtrace::analysis
