#pragma once

#include <array>

#include "base/bytes.h"
#include "pt/lexer.h"

namespace hwtrace::flow {

// What decides a walk: where it starts, some outcomes, and by its form
//   a run      nothing more
//   closed     the IP packet after the outcomes; the form is that packet's kind
//   a return   the address that its first outcome, a compressed return, goes to
// A step ends early at a return whose call it did not make. A return step follows, or after a
// closed step its sequel, whose key is only that step's number and the address returned to.
struct StepKey {
  static constexpr pt::PacketKind run_form = pt::PacketKind::tnt8;
  static constexpr pt::PacketKind return_form = pt::PacketKind::tnt64;
  static constexpr std::uint64_t sequel_tag = static_cast<std::uint64_t>(pt::PacketKind::fup);
  // The most outcomes that a key can hold besides an address.
  static constexpr unsigned few = 18;

  // Identifies the code, and whatever else walks depend on.
  static constexpr std::uint64_t code_tag(std::uint32_t version) {
    return std::uint64_t{version} << 8;
  }

  // The `count` highest bits of `word`.
  static std::uint64_t first_outcomes(std::uint64_t word, std::size_t count) {
    static constexpr auto high_bits = [] {
      std::array<std::uint64_t, pt::max_outcomes + 1> masks{};
      for (unsigned bits = 0; bits < masks.size(); ++bits) masks[bits] = ~low_bits(64 - bits);
      return masks;
    }();
    return word & high_bits[count];
  }
  // These take what first_outcomes() gives.
  static constexpr std::uint64_t run_input(std::uint64_t outcomes) { return outcomes << few; }
  static constexpr std::uint64_t tag_of(std::uint64_t outcomes, std::size_t count,
                                        std::uint64_t code_tag, pt::PacketKind form) {
    return (outcomes & ~low_bits(64 - few)) | count << 40 | code_tag |
           static_cast<std::uint64_t>(form);
  }

  pt::PacketKind form() const { return static_cast<pt::PacketKind>(tag); }
  unsigned outcome_count() const { return tag >> 40 & 63; }
  bool operator==(const StepKey&) const = default;

  Address from = no_address;
  std::uint64_t input = 0;  // the address, or the rest of a run's outcomes
  std::uint64_t tag = 0;  // from bit 63 down: the first outcomes, their number, the code, the form
};

}  // namespace hwtrace::flow
