#pragma once

#include <vector>

#include "analysis/function_query.h"
#include "analysis/stack.h"
#include "hwtrace/answers.h"

// Calls are listed in order of entry, but their cost is known only at their end. So they are listed
// in chunks, and a first pass notes the ends of those that outlive their chunk.
namespace hwtrace::analysis {

struct CallEnd {
  Nanoseconds duration = 0;
  std::uint64_t instructions = 0;
  Ending ending = Ending::unseen;
};

struct CallRow {
  enum class Kind : std::uint8_t {
    shown,
    ancestor,  // only tells the stack of the rows after it
    gap,       // `depth` is its GapReason
  };

  const Function* function = nullptr;
  const Site* caller = nullptr;
  const flow::Context* context = nullptr;
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
  std::uint64_t instructions = 0;
  std::uint32_t depth = 0;
  std::uint32_t indent = 0;  // its depth below the function that the user chose
  std::uint32_t stack = 0;
  Kind kind = Kind::shown;
  Ending ending = Ending::unseen;
  std::uint8_t flags = 0;
  bool changes_module = false;
};

class CallLister final : public StackListener {
 public:
  // Ancestors are listed only `with_stacks`.
  CallLister(const CallsOptions& options, std::size_t chunk_calls, bool with_stacks);

  // Ends the first pass. Throws if a function that the user named was not seen.
  void start_listing(const FunctionTable& functions);

  // Between batches of steps, in both passes. True if a chunk has ended: then take its rows.
  bool end_chunk(bool even_if_short);
  std::vector<CallRow>& rows() { return rows_; }

  std::size_t follow(Stack& stack, std::span<const Step> steps) override;
  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& stack, const Call& call, Ending ending) override;
  void on_gap(const Stack& stack, const Event& gap) override;

 private:
  struct LongCall {
    std::uint64_t serial = 0;
    CallEnd end;
  };

  bool is_chosen(const Function& function);
  bool is_in_chosen_module(const Function& function);
  void list_ancestors(const Stack& stack);
  void list(const Stack& stack, Call& call);
  void note_long_call(const Stack& stack, const Call& call, Ending ending);
  const CallEnd* known_end(std::uint64_t serial);

  const CallsOptions& options_;
  std::size_t chunk_calls_;
  bool with_stacks_;
  std::vector<FunctionQuery> queries_;
  std::vector<std::uint8_t> module_verdicts_;  // by Function::id

  bool listing_ = false;
  std::uint64_t next_serial_ = 0;
  std::uint64_t chunk_serial_ = 0;
  std::deque<LongCall> long_calls_;  // by serial, once listing
  std::deque<LongCall>::const_iterator next_long_call_;
  std::vector<CallRow> rows_;
  std::optional<std::uint32_t> listed_stack_;
  std::vector<std::uint32_t> chosen_depths_;  // by Stack::id: 1 + that of the outermost chosen call
};

}  // namespace hwtrace::analysis
