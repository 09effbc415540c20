#include "flow/phrase_book.h"

#include <bit>

#include "base/bytes.h"
#include "base/nonzero.h"
#include "flow/hot_loop.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t first_phrase_capacity = 512;
constexpr std::size_t slots_per_phrase = 2;
constexpr std::size_t prefetch_bytes = 1024;
constexpr std::uint32_t prefetch_phrases = 6;
// A search must stay short even if many addresses have the same trace after them.
constexpr std::size_t longest_search = 32;

// What can be no phrase stays so, and soon shows it. New phrases pay later, so they get more time.
constexpr Thrift::Terms stop_terms = {.price = 512,
                                      .most_debt = 16 << 10,
                                      .most_credit = 256 << 10,
                                      .least_rest = 1 << 20,
                                      .most_rest = 64 << 20};
constexpr Thrift::Terms new_phrase_terms = {.price = 512,
                                            .most_debt = 8 << 20,
                                            .most_credit = 8 << 20,
                                            .least_rest = 16 << 20,
                                            .most_rest = 1 << 30};

// A slot has a phrase's number, its size less one, and some bits of its hash. With those, the CPU
// can go on to the next slot while it still waits for the phrase.
constexpr unsigned tag_bits = 7;
constexpr unsigned size_bits = 6;
constexpr std::size_t most_numbers = 1 << (32 - tag_bits - size_bits);

constexpr std::uint32_t number_in(std::uint32_t slot) { return slot >> (tag_bits + size_bits); }
constexpr std::uint32_t size_in(std::uint32_t slot) { return (slot & low_bits(size_bits)) + 1; }
constexpr std::uint32_t tag_in(std::uint32_t slot) {
  return slot & low_bits(tag_bits) << size_bits;
}
constexpr std::uint32_t tag_of(std::uint64_t hash) { return tag_in(hash >> 28); }

std::uint64_t hash_of(const std::uint8_t* window) {
  const auto pair = [window](unsigned first, int turn) {
    return std::rotl(load<std::uint64_t>(window + 8 * first), turn) ^
           load<std::uint64_t>(window + 8 * first + 32);
  };
  return (pair(0, 13) + pair(1, 29)) * 0xd6e8feb86659fd93 +
         (pair(2, 21) + pair(3, 43)) * 0x9e3779b97f4a7c15;
}

bool has_words(const Phrase& phrase, const std::uint8_t* window) {
  std::uint64_t difference = 0;
  for (std::size_t i = 0; i < phrase.words.size(); ++i)
    difference |= phrase.words[i] ^ load<std::uint64_t>(window + 8 * i);
  return difference == 0;
}

}  // namespace

PhraseBook::PhraseBook(std::size_t budget_bytes)
    : most_phrases_(std::min(budget_bytes / 2 / sizeof(Phrase), most_numbers / 2)),
      stops_(stop_terms),
      news_(new_phrase_terms) {}

HWTRACE_HOT_LOOP PhraseBook::Reader PhraseBook::read(Reader reader, std::uint64_t code) {
  if (is_empty()) return reader;
  const Phrase* const phrases = phrases_.data();
  const std::uint32_t* const slots = slots_.data();
  std::uint32_t* const counts = counts_.data();
  const unsigned shift = shift_;
  const std::uint32_t last_number = phrases_.size() - 1;
  auto [ahead, ip, taken] = reader;
  while (ahead.size() >= Phrase::window) {
    // Trace is read once, and should not push the phrases out of the CPU's cache.
    __builtin_prefetch(ahead.data() + prefetch_bytes, 0, 0);
    const std::uint64_t hash = hash_of(ahead.data());
    const auto holds_it = [&, from = ip, window = ahead.data()](std::uint32_t slot) {
      const Phrase& phrase = phrases[number_in(slot)];
      return tag_in(slot) == tag_of(hash) && phrase.from == from && phrase.code == code &&
             has_words(phrase, window);
    };
    const std::uint32_t* slot = &slots[hash >> shift];
    while (__builtin_expect(!holds_it(*slot), 0)) {
      if (*slot++ == 0) return {ahead, ip, taken};
    }
    const std::uint32_t number = number_in(*slot);
    ahead = ahead.subspan(size_in(*slot));
    ip = phrases[number].next;
    ++counts[number];
    *taken++ = number + mark;
    // Phrases tend to come in the order in which they were first seen.
    const Phrase& later = phrases[std::min(number + prefetch_phrases, last_number)];
    __builtin_prefetch(&later);
    __builtin_prefetch(&later.from);
  }
  return {ahead, ip, taken};
}

// Returns false if there is no free slot near its place.
bool PhraseBook::index(const Phrase& phrase, std::uint32_t number, std::size_t size) {
  const std::uint64_t hash = hash_of(bytes_of(phrase.words).data());
  const auto near = std::span(slots_).subspan(hash >> shift_, longest_search);
  const auto slot = std::ranges::find(near, 0);
  if (slot == near.end()) return false;
  *slot = number << (tag_bits + size_bits) | tag_of(hash) | (size - 1);
  return true;
}

void PhraseBook::grow() {
  if (phrases_.empty()) {
    phrases_.emplace_back();
    step_ends_.push_back(0);
  }
  std::vector<std::uint8_t> sizes(phrases_.size());
  for (const std::uint32_t slot : slots_) sizes[number_in(slot)] = size_in(slot);

  const std::size_t capacity = std::max(2 * counts_.size(), first_phrase_capacity);
  make_room(phrases_, capacity);
  counts_.resize(capacity);
  slots_.assign(capacity * slots_per_phrase + longest_search, 0);
  shift_ = 64 - std::countr_zero(capacity * slots_per_phrase);
  // What was seen first is usually what runs most, so it gets the first choice.
  for (std::uint32_t number = 1; number < phrases_.size(); ++number) {
    if (sizes[number] != 0) index(phrases_[number], number, sizes[number]);
  }
}

void PhraseBook::add(const Phrase& phrase, std::size_t size, std::span<const std::uint32_t> steps) {
  news_.charge_miss();
  if (phrases_.size() == counts_.size()) grow();
  if (!index(phrase, phrases_.size(), size)) return;
  phrases_.push_back(phrase);
  steps_.append_range(steps);
  step_ends_.push_back(steps_.size());
}

void PhraseBook::note_trace_bytes(std::size_t bytes) {
  // Trace that is lexed during one's rest pays no debt of the other.
  const bool is_used = is_useful();
  for (Thrift* thrift : {&stops_, &news_}) {
    if (is_used || thrift->is_resting()) thrift->note_trace_bytes(bytes);
  }
}

void PhraseBook::move_counts_to(std::span<std::uint32_t> step_counts) {
  take_nonzero(std::span(counts_), phrases_.size(), [&](std::size_t number, std::uint32_t count) {
    for (const std::uint32_t step : steps_of(number + mark)) step_counts[step] += count;
  });
}

void PhraseBook::clear() {
  phrases_ = LargeVector<Phrase>();
  for (auto* numbers : {&slots_, &counts_, &step_ends_, &steps_})
    *numbers = LargeVector<std::uint32_t>();
}

}  // namespace hwtrace::flow
