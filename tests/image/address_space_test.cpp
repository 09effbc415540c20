#include "image/address_space.h"

#include <gtest/gtest.h>

#include <random>

#include "base/bytes.h"
#include "image/symbol_table.h"

namespace hwtrace::image {
namespace {

const TableModule nameless("test");

// The bias tells mappings apart.
Mapping numbered(Address start, Address end, Address number) {
  return {start, end, &nameless, number};
}

Address number_at(const AddressSpace& space, Address address, Nanoseconds time) {
  const Mapping* mapping = space.find(address, time).mapping;
  return mapping != nullptr ? mapping->bias : 0;
}

TEST(AddressSpace, AgreesWithAListOfAllMappings) {
  constexpr Address top = 96;
  struct Step {
    Nanoseconds time;
    Mapping mapping;
  };
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    AddressSpace space;
    std::vector<Step> steps;
    for (Nanoseconds time = 1; steps.size() < 24; time += random() % 2) {
      const Address start = random() % (top - 16);
      steps.push_back({time, numbered(start, start + 1 + random() % 16, steps.size() + 1)});
      space.map(time, steps.back().mapping);
    }
    const auto expected = [&](Address address, Nanoseconds time) {
      Address number = 0;
      for (const Step& step : steps) {
        const bool covers = step.mapping.start <= address && address < step.mapping.end;
        if (covers && (step.time <= time || number == 0)) number = step.mapping.bias;
      }
      return number;
    };
    for (Nanoseconds time = 0; time <= steps.back().time; ++time) {
      for (Address address = 0; address < top; ++address) {
        ASSERT_EQ(number_at(space, address, time), expected(address, time)) << seed;
        const Address last = std::min(space.find(address, time).end, top) - 1;
        ASSERT_GE(last, address);
        ASSERT_EQ(expected(last, time), expected(address, time)) << seed;
      }
    }
  }
}

TEST(AddressSpace, OnlyCoveringIsAChange) {
  AddressSpace space;
  space.map(1, numbered(0x1000, 0x2000, 1));
  space.map(2, numbered(0x2000, 0x3000, 2));
  space.map(3, numbered(0x1800, 0x1805, 3));
  ASSERT_EQ(space.changes().size(), 1);
  EXPECT_EQ(space.changes()[0].time, 3);
  EXPECT_EQ(space.find(0x1000, 3).end, 0x1800);
}

TEST(AddressSpace, AChildKeepsWhatItsParentHadAtTheFork) {
  AddressSpace parent;
  parent.map(1, numbered(0, 10, 1));
  AddressSpace child(parent, 2);
  parent.map(3, numbered(0, 20, 2));
  child.map(4, numbered(5, 6, 3));
  EXPECT_EQ(number_at(child, 5, 3), 1);
  EXPECT_EQ(number_at(child, 5, 4), 3);
  EXPECT_EQ(number_at(child, 15, 4), 0);
  EXPECT_EQ(child.find(0, 4).end, 5);
}

// Searching a list would take 10^10 steps.
TEST(AddressSpace, HoldsAHundredThousandMappingsAndVersions) {
  constexpr Address count = 100'000;
  AddressSpace space;
  for (Address i = 1; i <= count; ++i) {
    space.map(i, numbered(0, page_size * (1 + i % 3), i));
    space.map(i, numbered((i + 3) * page_size, (i + 4) * page_size, i));
  }
  for (Address i = 1; i <= count; ++i) {
    ASSERT_EQ(number_at(space, 7, i), i);
    ASSERT_EQ(number_at(space, (i + 3) * page_size, end_of_time), i);
  }
}

TEST(AddressSpace, ReadsAcrossMappingsAndAsksACallbackOnceAPage) {
  int calls = 0;
  const CallbackCode callback([&](Address, std::span<std::uint8_t> to) {
    ++calls;
    std::ranges::fill(to, 'c');
    return to.size();
  });
  const MemoryCode memory(text_bytes("mm"));
  AddressSpace space, below;
  below.map(0, {.end = ~Address{0}, .module = &nameless, .code = &callback});
  space.map(0, {.start = 0x1001, .end = 0x1003, .module = &nameless, .code = &memory});
  space.set_layers(nullptr, &below);
  std::array<std::uint8_t, 6> bytes{};
  EXPECT_EQ(space.read(0xfff, 0, bytes), 6);
  EXPECT_EQ(as_text(bytes), "ccmmcc");
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace hwtrace::image
