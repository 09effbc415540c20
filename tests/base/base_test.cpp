#include <gmock/gmock.h>

#include <array>
#include <atomic>

#include "base/cursor.h"
#include "base/mapped_file.h"
#include "base/parallel.h"
#include "base/rope.h"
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
