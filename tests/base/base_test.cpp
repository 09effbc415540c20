#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <random>

#include "base/cursor.h"
#include "base/large_pages.h"
#include "base/mapped_file.h"
#include "base/parallel.h"
#include "base/rope.h"
#include "base/sorted_order.h"
#include "support/workspace.h"

namespace hwtrace {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Rope, CopiesAcrossPartsAndTruncatesInsideOne) {
  Rope rope(text_bytes("abc"));
  rope.append(text_bytes("defg"));
  std::array<std::uint8_t, 8> buffer{};
  EXPECT_EQ(as_text(Bytes(buffer).first(rope.copy(1, buffer))), "bcdefg");
  rope.truncate(5);
  EXPECT_EQ(as_text(rope.contiguous_at(3)), "de");
  EXPECT_TRUE(rope.contiguous_at(5).empty());
}

TEST(LargeVector, KeepsItsItemsAndTheirAlignmentAtAnySize) {
  struct alignas(64) Line {
    std::size_t number;
  };
  LargeVector<Line> lines;
  for (std::size_t number = 0; number < 100'000; ++number) {
    make_room(lines, number + 1);
    lines.push_back({number});
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(lines.data()) % alignof(Line), 0);
    ASSERT_EQ(lines[number / 2].number, number / 2);
  }
}

TEST(SortedOrder, GoesByGroupThenValueAndKeepsTheOrderOfEquals) {
  const std::vector<Rank> items = {{5, 1}, {~0ULL, 0}, {5, 1}, {7, 0}, {0, 2}};
  std::vector<std::uint32_t> order;
  for (const Rank& rank : sorted_order(items.size(), [&](std::size_t at) { return items[at]; }))
    order.push_back(rank.index);
  EXPECT_THAT(order, testing::ElementsAre(3, 1, 0, 2, 4));
}

TEST(SortedOrder, AgreesWithAStableSortOnManyRanks) {
  std::mt19937_64 random(1);
  for (const std::uint64_t varying_bits : {0ULL, 0x3ffULL, 0x8000'7f00'0010'0001ULL, ~0ULL}) {
    std::vector<Rank> items(3000);
    for (std::uint32_t index = 0; Rank& item : items)
      item = {random() & varying_bits, static_cast<std::uint32_t>(random()) & 0x8000'0003, index++};
    const auto order = sorted_order(items.size(), [&](std::size_t at) { return items[at]; });
    std::ranges::stable_sort(items, {},
                             [](const Rank& rank) { return std::pair(rank.group, rank.value); });
    EXPECT_TRUE(std::ranges::equal(order, items, {}, &Rank::index, &Rank::index)) << varying_bits;
  }
}

TEST(Cursor, NamesWhatWasCutShort) {
  Cursor cursor(text_bytes("abc"), "the header");
  EXPECT_THAT([&] { cursor.read<std::uint32_t>(); },
              ThrowsMessage<Error>("the header is cut short"));
}

TEST(MappedFile, RefusesAFifoWithoutBlocking) {
  const test::Workspace workspace;
  workspace.output_of("mkfifo pipe");
  EXPECT_THAT([&] { MappedFile::open(workspace.path("pipe")); },
              ThrowsMessage<Error>(HasSubstr("not a regular file")));
}

TEST(Parallel, RunsEachJobOnceAndRethrows) {
  std::atomic<std::size_t> sum = 0;
  parallel_for(100, 3, [&](std::size_t index, unsigned) { sum += index; });
  EXPECT_EQ(sum, 4950);
  EXPECT_THROW(parallel_for(9, 3, [](std::size_t, unsigned) { fail("no"); }), Error);
}

}  // namespace
}  // namespace hwtrace
