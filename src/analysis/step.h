#pragma once

#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "analysis/site.h"

// Stacks must be tracked in order, on one thread. To keep that thread's share small, each decoding
// thread first boils its hops down to the few steps that can change a stack, and pairs the calls
// and returns that need no knowledge of what came before.
namespace hwtrace::analysis {

using InlineChain = std::vector<InlinedCall>;  // outermost first

// Instructions that ran in one function; or, if `first` is null, an aside.
struct Step {
  const Site* first = nullptr;
  const Site* exit = nullptr;      // null if they were only cut short
  Nanoseconds time = 0;            // of the last
  std::uint64_t instructions = 0;  // of an aside: its index
};

struct ContextChange {
  const flow::Context* context = nullptr;
  Nanoseconds time = 0;
};

// The first of each list is empty, so that a Step of zeros does nothing.
using Aside = std::variant<std::monostate, ContextChange, Event, const InlineChain*>;

enum CallFlag : std::uint8_t {
  tail_call = 1,
  entry_unseen = 2,  // it began before the trace did, or in a gap
  interrupting = 4,  // a signal handler, an interrupt, or the kernel's side of a system call
  inlined_call = 8,
  uncertain = 16,  // what lies below it was lost, or was one of several possibilities
};

enum class Ending : std::uint8_t {
  returned,
  replaced,  // by a tail call, which is entered next
  unwound,   // by an exception or a long jump
  unseen,    // the trace, or this stretch of it, ended first
};

// A call that ended with nothing unusual in it.
struct WholeCall {
  const Function* function;
  const Site* caller;
  // These three tell only how far it lies from the first call of its forest.
  std::uint32_t start;
  std::uint32_t instructions_before;
  std::uint16_t depth;

  std::uint8_t flags;
  Ending ending;
  std::uint32_t duration;
  std::uint32_t instructions;
  std::uint32_t step;  // the index of its first
};

// Calls that one frame made in a row, and all that those called, in order of entry. They can stand
// for the steps from the first one's entry up to where the last returns to.
struct Forest {
  static constexpr std::size_t max_depth = 1024;

  std::span<const WholeCall> calls;
  std::size_t steps_left = 0;  // of the batch, from its first on
  std::size_t steps = 0;
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::uint32_t instructions = 0;
};

struct Steps {
  std::span<Step> steps;
  std::span<const Aside> asides;
  std::span<const Forest> forests;
};

// A branch whose target has not run yet.
struct Transfer {
  // Takes the branch that ends `site`. A stub leaves the one that reached it under way.
  void go_through(const Site& site) {
    if (!site.is_stub) [[likely]] {
      from = &site;
      return;
    }
    is_redirected |= site.redirects_return;
    if (site.exit == Exit::ret && !std::exchange(is_redirected, false)) {
      const bool undoes_call = from != nullptr && from->exit == Exit::call;
      *this = {undoes_call ? nullptr : &site};
      return;
    }
    if (from == nullptr) from = &site;
    if (stub == nullptr) {
      stub = &site;
    } else if (const image::Symbol* symbol = site.function->symbol) {
      binds |= symbol->kind == image::SymbolKind::plt;
    }
  }

  // Those by which it can arrive.
  unsigned plain_ways() const {
    if (from == nullptr || binds) return 0;
    const unsigned ways = from->ways_out;
    if (stub == nullptr) return ways;
    // A stub would give its own name to nameless code.
    return (ways & ~(by_call | by_jump)) | ((ways & by_call) != 0 ? by_call_to_name : 0) |
           ((ways & by_jump) != 0 ? by_jump_to_name : 0);
  }

  const Site* from = nullptr;
  const Site* stub = nullptr;  // the first that it passed
  bool binds = false;          // it passed on into the PLT's lazy part
  bool is_redirected = false;  // the next return is only the end of a retpoline
};

}  // namespace hwtrace::analysis
