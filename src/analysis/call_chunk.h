#pragma once

#include <algorithm>
#include <deque>
#include <tuple>
#include <vector>

#include "analysis/stack.h"
#include "base/bytes.h"

// Calls are listed in order of entry, but their cost is known only at their end. So they are packed
// in chunks, which are read once the whole trace has told what they lack.
namespace hwtrace::analysis {

struct CallEnd {
  Nanoseconds duration = 0;
  std::uint64_t instructions = 0;
  Ending ending = Ending::unseen;
};

// One that outlived its chunk.
struct LongCall {
  std::uint64_t serial = 0;
  CallEnd end;
};

// Who makes calls.
struct CallOwner {
  const flow::Context* context = nullptr;
  std::uint32_t stack = 0;

  bool operator==(const CallOwner&) const = default;
};

struct CallRow {
  enum class Kind : std::uint8_t {
    shown,
    ancestor,  // only tells the stack of the rows after it
    gap,       // `depth` is its GapReason
  };

  const Function* function = nullptr;
  CallOwner owner;
  Place caller;           // if the chunk has callers
  Nanoseconds start = 0;  // if it has starts
  CallEnd end;
  std::uint32_t depth = 0;
  std::uint32_t indent = 0;  // its depth below the function that the user chose
  Kind kind = Kind::shown;
  std::uint8_t flags = 0;
  bool changes_module = false;
};

// A row, as its difference from what its run holds.
struct PackedCall {
  static constexpr unsigned function_bits = 19;
  static constexpr unsigned depth_bits = 6;
  static constexpr unsigned flag_bits = 7;  // each CallFlag, and these:
  static constexpr unsigned changes_module = 32;
  static constexpr unsigned is_ancestor = 64;
  static constexpr unsigned instruction_bits = 15;
  static constexpr unsigned duration_bits = 14;
  static constexpr unsigned number_bits = 30;
  // An `end` that is none of the small ones is one of these, plus a number.
  static constexpr std::uint32_t wide = 2U << number_bits;  // an index into the chunk's `ends`
  static constexpr std::uint32_t open = 3U << number_bits;  // the serial of a LongCall

  static std::uint32_t entry_of(std::uint32_t function, std::uint32_t depth, unsigned flags) {
    return (function << depth_bits | depth) << flag_bits | flags;
  }
  std::uint32_t function() const { return entry >> (depth_bits + flag_bits); }
  std::uint32_t depth() const { return entry >> flag_bits & low_bits(depth_bits); }
  std::uint8_t call_flags() const { return entry & (changes_module - 1); }

  static bool is_small(const CallEnd& end) {
    return (end.instructions >> instruction_bits | end.duration >> duration_bits) == 0;
  }
  static std::uint32_t small_end(const CallEnd& end) {
    const std::uint64_t rest =
        static_cast<std::uint64_t>(end.ending) << duration_bits | end.duration;
    return static_cast<std::uint32_t>(rest << instruction_bits | end.instructions);
  }
  CallEnd small_end() const {
    return {end >> instruction_bits & low_bits(duration_bits), end & low_bits(instruction_bits),
            static_cast<Ending>(end >> (instruction_bits + duration_bits))};
  }

  std::uint32_t entry;
  std::uint32_t end;
};

// What the rows up to the next run have in common.
struct CallRun {
  enum class Kind : std::uint8_t {
    calls,
    gap,    // it has no rows, and `depth` is its GapReason
    roots,  // it has none, but stands for those that its stretch has grown by the end
  };

  CallOwner owner;
  Footing footing;
  std::uint64_t serial = 0;
  Nanoseconds start = 0;  // of the roots
  std::uint32_t first_row = 0;
  std::uint32_t function = 0;
  std::uint32_t depth = 0;
  std::uint32_t chosen_depth = 0;  // that of the function that the user chose
  Kind kind = Kind::calls;
  std::uint8_t flags = 0;  // of the roots
};

struct CallChunk {
  // Calls visit(list) for each of the vectors below.
  template <typename Visit>
  void for_each_list(Visit visit) {
    std::apply([&](auto&... lists) { (visit(lists), ...); },
               std::tie(runs, rows, ends, starts, callers));
  }

  std::vector<CallRun> runs;
  std::vector<PackedCall> rows;
  std::vector<CallEnd> ends;
  // By row; empty unless they are wanted.
  std::vector<Nanoseconds> starts;
  std::vector<Place> callers;
};

// Unpacks chunks, on any number of threads.
class CallReader {
 public:
  // `roots` are those that the chunks lack.
  CallReader(const FunctionTable& functions, std::deque<LongCall> long_calls, Roots roots);

  // Calls visit(row) for each.
  template <typename Visit>
  void for_each_row(const CallChunk& chunk, Visit visit) const {
    for (const CallRun& run : chunk.runs) {
      read_run(chunk, run, [&](const CallRow& row) {
        visit(row);
        return true;
      });
    }
  }

  // That of the last row for which `is_wanted`.
  std::optional<CallOwner> last_owner(const CallChunk& chunk,
                                      const std::function<bool(const CallRow&)>& is_wanted) const;

 private:
  // Stops when `visit` returns false.
  template <typename Visit>
  void read_run(const CallChunk& chunk, const CallRun& run, Visit visit) const;
  std::vector<CallRow> unpacked_rows(const CallRun& run) const;
  // Innermost first.
  std::span<const Function* const> roots_below(const Footing& footing) const;
  const CallEnd& long_end(std::uint64_t serial) const;

  CallEnd end_of(const PackedCall& call, const CallChunk& chunk, const CallRun& run) const {
    if (call.end < PackedCall::wide) [[likely]]
      return call.small_end();
    return call.end < PackedCall::open ? chunk.ends[call.end - PackedCall::wide]
                                       : long_end(run.serial + (call.end - PackedCall::open));
  }

  std::vector<const Function*> functions_;  // by id
  std::deque<LongCall> long_calls_;         // by serial
  Roots roots_;
};

template <typename Visit>
void CallReader::read_run(const CallChunk& chunk, const CallRun& run, Visit visit) const {
  if (run.kind != CallRun::Kind::calls) {
    for (const CallRow& row : unpacked_rows(run)) {
      if (!visit(row)) break;
    }
    return;
  }
  const CallRun own = run;  // which no store of text can change
  const auto below = roots_below(run.footing);
  const std::size_t end = &run == &chunk.runs.back() ? chunk.rows.size() : (&run)[1].first_row;
  for (std::size_t index = own.first_row; index != end; ++index) {
    const PackedCall call = chunk.rows[index];
    const std::uint32_t depth = own.depth + call.depth();
    CallRow row{.function = functions_[own.function + call.function()],
                .owner = {own.owner.context, own.owner.stack},
                .caller = chunk.callers.empty() ? Place() : chunk.callers[index],
                .start = chunk.starts.empty() ? 0 : chunk.starts[index],
                .end = end_of(call, chunk, own),
                .depth = depth + static_cast<std::uint32_t>(below.size()),
                .kind = (call.entry & PackedCall::is_ancestor) != 0 ? CallRow::Kind::ancestor
                                                                    : CallRow::Kind::shown,
                .flags = call.call_flags(),
                .changes_module = (call.entry & PackedCall::changes_module) != 0};
    row.indent = row.depth - own.chosen_depth;
    if (!below.empty() && depth == own.footing.depth)
      row.changes_module = below[0]->module != row.function->module;
    if (!visit(row)) return;
  }
}

}  // namespace hwtrace::analysis
