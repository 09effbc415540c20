#pragma once

#include "base/bytes.h"
#include "flow/walker.h"

namespace hwtrace::flow {

// Stands for all that a walk depends on besides its packets and its first address: the version of
// the code, the decoder's settings and the Need that it begins with. It has bits 8 to 42 of a key's
// tag, and the Need the lowest two of them.
using Place = std::uint64_t;
constexpr Place place_of(Place code, Need need) { return code | static_cast<Place>(need) << 8; }

// What decides a walk, but for the return stack: where it starts, some outcomes and, if the key is
// closed, the IP packet after them.
struct StepKey {
  // The most outcomes that a key can hold besides a packet.
  static constexpr unsigned few = 20;

  // The `count` highest bits of `word`, and a 1 below them.
  static std::uint64_t marked(std::uint64_t word, std::size_t count) {
    static constexpr auto masks = [] {
      std::array<std::array<std::uint64_t, 64>, 2> table{};
      for (unsigned i = 0; i < 64; ++i) {
        table[0][i] = std::uint64_t{1} << 63 >> i;
        table[1][i] = -table[0][i];
      }
      return table;
    }();
    return (word | masks[0][count]) & masks[1][count];
  }

  // The `from` of a walk that begins with a return: the block that it ends, and the call.
  static Address return_from(NodeId block, NodeId call) { return Address{block} << 32 | call; }

  // These take what marked() gives. With a `kind` and `target` of 0, a few outcomes make a run.
  static StepKey closed(Address from, Place place, std::uint64_t outcomes, std::uint64_t kind,
                        Address target) {
    return {target, outcomes | (kind | place), from};
  }
  static StepKey run(Address from, Place place, std::uint64_t outcomes) {
    return {outcomes << (few + 1), (outcomes & ~low_bits(63 - few)) | place, from};
  }

  Place place() const { return tag & low_bits(63 - few) & ~low_bits(8); }
  bool begins_with_return() const { return (tag & 0x300) == place_of(0, Need::return_address); }
  bool is_closed() const { return (tag & 0xff) != 0; }
  unsigned outcome_count() const {
    return is_closed() || input == 0 ? few - std::countr_zero(tag >> (63 - few))
                                     : few + 64 - std::countr_zero(input);
  }
  bool operator==(const StepKey& other) const {
    return __builtin_expect(tag == other.tag, 1) && __builtin_expect(from == other.from, 1) &&
           __builtin_expect(input == other.input, 1);
  }

  std::uint64_t input = 0;  // the packet's address, or the rest of a run's outcomes
  std::uint64_t tag = 0;    // from bit 63 down: the first outcomes, the place, the packet's kind
  Address from = no_address;
};

}  // namespace hwtrace::flow
