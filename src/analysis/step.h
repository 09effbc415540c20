#pragma once

#include <array>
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
  // The low bits of the time, and of a count of instructions that its forest shares.
  std::uint32_t start;
  std::uint32_t instructions_before;
  std::uint32_t duration;
  std::uint32_t instructions;
  std::uint16_t depth;  // from 1 on; the first of a forest is among its shallowest
  std::uint8_t flags;
  Ending ending;
};

// With several threads, a batch of calls is larger than the cache.
inline void prefetch_later_call(const WholeCall* call) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(call) + 2048));
}

// Calls that one frame made in a row, and all that those called, in order of entry. It stands for
// the steps between one that exits by a call and the one that the last call returns to.
struct Forest {
  static constexpr std::size_t max_depth = 512;

  std::span<const WholeCall> calls;
  const Function* body = nullptr;  // that the last returns to
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::uint32_t instructions_before = 0;
  std::uint32_t instructions = 0;
  std::uint32_t steps = 0;

  // Calls enter(call) and leave(call) in order for the `chosen` of its calls, which must include
  // their callers. Before each it calls reach(time, instructions), with both counted from its
  // start.
  template <typename Reach, typename Enter, typename Leave>
  void walk(std::span<const WholeCall> chosen, Reach reach, Enter enter, Leave leave) const {
    const auto move_to = [&](std::uint32_t time, std::uint32_t count) {
      reach(time - static_cast<std::uint32_t>(start), count - instructions_before);
    };
    std::array<const WholeCall*, max_depth> open;
    std::size_t open_count = 0;
    const auto leave_from = [&](std::size_t level) {
      while (open_count > level) {
        const WholeCall& call = *open[--open_count];
        move_to(call.start + call.duration, call.instructions_before + call.instructions);
        leave(call);
      }
    };
    for (const WholeCall& call : chosen) {
      leave_from(call.depth - calls[0].depth);
      move_to(call.start, call.instructions_before);
      enter(*(open[open_count++] = &call));
    }
    leave_from(0);
  }
};

// The first of each list is empty, so that a Step of zeros does nothing.
using Aside = std::variant<std::monostate, ContextChange, Event, const InlineChain*, Forest>;

struct Steps {
  std::span<Step> steps;
  std::span<const Aside> asides;

  // Null unless `step` is an aside of that kind.
  template <typename Kind>
  const Kind* aside_of(const Step& step) const {
    return step.first == nullptr ? std::get_if<Kind>(&asides[step.instructions]) : nullptr;
  }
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
