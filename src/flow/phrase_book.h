#pragma once

#include <array>
#include <span>

#include "base/large_pages.h"
#include "flow/hop_table.h"
#include "flow/thrift.h"

namespace hwtrace::flow {

// Raw trace that begins and ends just after a TIP or TIP.PGE, and that was nothing but steps. When
// the same bytes come again at the same address, they need not be lexed.
struct Phrase {
  // It is known by this much trace, and is the first part of that.
  static constexpr std::size_t window = 64;
  using Words = std::array<std::uint64_t, window / 8>;

  Words words = {};
  Address from = no_address;
  std::uint64_t code = 0;  // stands for the Places of both user and kernel addresses
  Address next = no_address;
  HopId last_hop = no_hop;  // if something can yet cut in after it
};

// The phrases that a Decoder has seen, for counts that defer their calls. A fuzzer's runs repeat
// each other, and the CPU packs and pads equal flow mostly alike.
class PhraseBook {
 public:
  // Sets the numbers of phrases apart from those of steps.
  static constexpr std::uint32_t mark = 1U << 31;

  // A place in the trace, and in a list of the phrases that led there.
  struct Reader {
    Bytes ahead;
    Address ip = no_address;
    std::uint32_t* taken = nullptr;
  };

  explicit PhraseBook(std::size_t budget_bytes);

  // False while phrases miss so often that lexing all is quicker.
  bool is_useful() const { return !stops_.is_resting() && !news_.is_resting(); }
  bool is_empty() const { return phrases_.size() <= 1; }
  bool is_full() const { return phrases_.size() >= most_phrases_; }

  // Counts and passes phrases for as long as it knows them.
  Reader read(Reader reader, std::uint64_t code);
  // `phrase` is the first `size` bytes of its window.
  void add(const Phrase& phrase, std::size_t size, std::span<const std::uint32_t> steps);
  // Call it for each stretch of trace that can be no phrase.
  void note_stop() { stops_.charge_miss(); }
  void note_trace_bytes(std::size_t bytes);

  // These two take a number that read() has listed.
  const Phrase& operator[](std::uint32_t marked) const { return phrases_[marked - mark]; }
  std::span<const std::uint32_t> steps_of(std::uint32_t marked) const {
    const std::uint32_t* const ends = &step_ends_[marked - mark];
    return {steps_.data() + ends[-1], steps_.data() + ends[0]};
  }
  void move_counts_to(std::span<std::uint32_t> step_counts);
  void clear();
  // The tables that read() looks into at random.
  std::array<std::span<const std::uint32_t>, 2> tables() const { return {slots_, counts_}; }

 private:
  bool index(const Phrase& phrase, std::uint32_t number, std::size_t size);
  void grow();

  std::size_t most_phrases_;
  LargeVector<Phrase> phrases_;       // [0] matches nothing
  LargeVector<std::uint32_t> slots_;  // a hash table, whose last slot stays 0
  unsigned shift_ = 0;
  LargeVector<std::uint32_t> counts_;
  LargeVector<std::uint32_t> step_ends_;
  LargeVector<std::uint32_t> steps_;
  Thrift stops_;
  Thrift news_;
};

}  // namespace hwtrace::flow
