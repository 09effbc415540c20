#include "flow/phrase_book.h"

#include <bit>

#include "base/bytes.h"
#include "base/nonzero.h"
#include "flow/hot_loop.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t first_capacity = 512;
constexpr std::size_t buckets_per_phrase = 2;
constexpr std::size_t prefetch_bytes = 1024;
// A search must stay short even if many addresses have the same trace after them.
constexpr unsigned longest_chain = 16;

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

// A link is a phrase's number, and below it the phrase's size. With that, the CPU can go on to the
// next bucket while it still waits for the phrase.
constexpr unsigned size_bits = 8;
constexpr std::uint32_t number_in(std::uint32_t link) { return link >> size_bits; }
constexpr std::uint32_t size_in(std::uint32_t link) { return link & low_bits(size_bits); }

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
    : most_phrases_(budget_bytes / 2 / sizeof(Phrase)),
      stops_(stop_terms),
      news_(new_phrase_terms) {}

HWTRACE_HOT_LOOP PhraseBook::Reader PhraseBook::read(Reader reader, std::uint64_t code) {
  if (is_empty()) return reader;
  const Phrase* const phrases = phrases_.data();
  const std::uint32_t* const buckets = buckets_.data();
  std::uint32_t* const counts = counts_.data();
  const unsigned shift = shift_;
  auto [ahead, ip, taken] = reader;
  while (ahead.size() >= Phrase::window) {
    // Trace is read once, and should not push the phrases out of the CPU's cache.
    __builtin_prefetch(ahead.data() + prefetch_bytes, 0, 0);
    std::uint32_t link = buckets[hash_of(ahead.data()) >> shift];
    for (;;) {
      const Phrase& phrase = phrases[number_in(link)];
      if (phrase.from == ip && phrase.code == code && has_words(phrase, ahead.data())) [[likely]]
        break;
      link = phrase.chain;
      if (link == 0) return {ahead, ip, taken};
    }
    ++counts[number_in(link)];
    *taken++ = number_in(link) + mark;
    ip = phrases[number_in(link)].next;
    ahead = ahead.subspan(size_in(link));
  }
  return {ahead, ip, taken};
}

std::uint32_t& PhraseBook::bucket_of(const Phrase::Words& words) {
  return buckets_[hash_of(bytes_of(words).data()) >> shift_];
}

void PhraseBook::grow() {
  if (phrases_.empty()) {
    phrases_.emplace_back();
    step_ends_.push_back(0);
  }
  std::vector<std::uint32_t> links(phrases_.size());
  for (const std::uint32_t link : buckets_) links[number_in(link)] = link;
  for (const Phrase& phrase : phrases_) links[number_in(phrase.chain)] = phrase.chain;

  const std::size_t capacity = std::max(2 * counts_.size(), first_capacity);
  make_room(phrases_, capacity);
  counts_.resize(capacity);
  buckets_.assign(capacity * buckets_per_phrase, 0);
  shift_ = 64 - std::countr_zero(buckets_.size());
  // What was seen first is usually what runs most, so it goes to the front of its chain.
  for (std::size_t number = phrases_.size() - 1; number != 0; --number)
    phrases_[number].chain = std::exchange(bucket_of(phrases_[number].words), links[number]);
}

void PhraseBook::add(const Phrase& phrase, std::size_t size, std::span<const std::uint32_t> steps) {
  news_.charge_miss();
  if (phrases_.size() == counts_.size()) grow();
  std::uint32_t* link = &bucket_of(phrase.words);
  for (unsigned length = 1; *link != 0; link = &phrases_[number_in(*link)].chain) {
    if (++length > longest_chain) return;
  }
  *link = phrases_.size() << size_bits | size;
  phrases_.push_back(phrase);
  steps_.insert(steps_.end(), steps.begin(), steps.end());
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
  for (auto* numbers : {&buckets_, &counts_, &step_ends_, &steps_})
    *numbers = LargeVector<std::uint32_t>();
}

}  // namespace hwtrace::flow
