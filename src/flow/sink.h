#pragma once

#include <string>
#include <string_view>

#include "hwtrace/event.h"
#include "hwtrace/types.h"
#include "image/address_space.h"

namespace hwtrace::flow {

// Instructions that ran one after the other, in one mapping. Only the last can be a branch.
// An interrupt, a PSB or the end of a mapping cuts a block short, so blocks can overlap.
struct Block {
  Address start = 0;
  Address last = 0;  // the address of the last instruction
  Address end = 0;   // the address after it
  const image::Mapping* mapping = nullptr;
  const std::uint8_t* sizes = nullptr;  // of each instruction
  std::uint32_t instruction_count = 0;
  std::uint32_t id = 0;
  BranchKind kind = BranchKind::none;  // of the last instruction
  Isa isa = Isa::x86_64;
};

// A block, and the way it was left.
// A decoder makes each Block and Hop once, numbers them from 0 in `id`, and keeps them until it
// calls forget_blocks(). So a sink can keep what it knows about them in a vector.
struct Hop {
  const Block* block = nullptr;
  Address target = no_address;  // where control went, taken or not; no_address if untold
  std::uint32_t id = 0;
  bool taken = false;  // a branch, other than a conditional one that fell through
};

// Who runs. It lives as long as its Scene. Unknown numbers are -1.
struct Context {
  std::int32_t machine = 0;  // 0: the host
  std::int32_t vcpu = -1;
  std::int32_t cpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::string comm;
  const image::AddressSpace* user = nullptr;    // never null in a Scene
  const image::AddressSpace* kernel = nullptr;  // for addresses with bit 63 set; may equal `user`

  const image::AddressSpace& space_of(Address address) const {
    return static_cast<std::int64_t>(address) < 0 ? *kernel : *user;
  }
};

// Conditional branches either way, jumps, calls and returns.
constexpr bool makes_edges(BranchKind kind) {
  return kind != BranchKind::none && kind <= BranchKind::ret;
}

// After such an event, the target of the last hop is not what runs next.
constexpr bool breaks_flow(EventKind kind) {
  return kind == EventKind::disabled || kind == EventKind::async_disabled ||
         kind == EventKind::async_branch || kind == EventKind::gap;
}

// What a Summariser keeps of some hops.
using Summary = std::uint64_t;

// Boils hops down for a sink that needs less than each of them. A decoder keeps the summaries of
// hops that run again and again, so it serves one Summariser for as long as it lives.
class Summariser {
 public:
  virtual ~Summariser() = default;

  // Writes no more summaries than there are hops, and returns their number. For each, `last_hops`
  // gets the index of the last hop that it stands for.
  virtual std::size_t summarise(std::span<const Hop* const> hops, Summary* to,
                                std::uint16_t* last_hops) = 0;
};

// Receives the flow in order. Times are 0 in a stream that has none, and never go back in one.
class Sink {
 public:
  virtual ~Sink() = default;

  // What follows ran in `context`. It is also called when merging turns to another stream.
  virtual void on_context(const Context& context, Nanoseconds time) = 0;
  // `time` is the last time stamp before the trace packets that these hops come from.
  virtual void on_hops(std::span<const Hop* const> hops, Nanoseconds time) = 0;
  virtual void on_event(const Event& event) = 0;

  // Between pieces: all blocks, hops and summaries so far are about to go, and numbers start again.
  virtual void forget_blocks() {}

  // If it has one, a decoder may give its summaries in place of hops.
  virtual Summariser* summariser() { return nullptr; }
  virtual void on_summaries(std::span<const Summary> /*summaries*/, Nanoseconds /*time*/) {}
  // The same with a time for each.
  virtual void on_timed_summaries(std::span<const Summary> summaries, const Nanoseconds* times) {
    for (const Summary& summary : summaries) on_summaries({&summary, 1}, *times++);
  }
};

class HopTable;

// Receives gaps, and how often each hop ran, in no order. Counts of one hop can come in several
// parts.
class CountSink {
 public:
  virtual ~CountSink() = default;

  // It must take the counts out of `hops`.
  virtual void on_counts(HopTable& hops) = 0;
  virtual void on_gap(const Event& gap, const Context& context) = 0;
  // As for a Sink. All their counts have been given.
  virtual void forget_blocks() {}
};

}  // namespace hwtrace::flow
