// Symbols and DWARF, against binutils.

#include "image/module.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/workspace.h"

namespace hwtrace::image {
namespace {

using test::lines_of;
using test::split;
using testing::ElementsAre;

constexpr std::string_view sample_source = R"(#include <cstdio>
namespace ns {
static inline __attribute__((always_inline)) void inner(int n) { std::printf("%d", n); }
static inline __attribute__((always_inline)) void outer(int n) { inner(n); inner(n + 1); }
__attribute__((noinline)) void work(int n) { outer(n); std::puts("done"); }
template <typename T> __attribute__((noinline)) T twice(T x) { return x + x; }
void dropped() { std::puts("never"); }
}
int main(int argc, char**) {
  try { ns::work(argc); } catch (...) { return 2; }
  return ns::twice(argc);
}
)";

class Sample : public testing::TestWithParam<const char*>, public test::Workspace {
 protected:
  std::unique_ptr<Module> build(std::string_view compiler) const {
    write("sample.cpp", sample_source);
    output_of(fmt::format(
        "{} -O2 -g -ffunction-sections -Wl,--gc-sections,--build-id sample.cpp -o sample",
        compiler));
    return open_elf(path("sample"));
  }

  static const Symbol& only(const Module& module, std::string_view name) {
    const auto found = module.symbols_named(name);
    if (found.size() != 1)
      throw std::runtime_error(fmt::format("{} symbols are {}", found.size(), name));
    return *found[0];
  }
};

TEST_P(Sample, SymbolsAreThoseOfNmAndStubsThoseOfObjdump) {
  const auto module = build(GetParam());
  std::size_t checked = 0;
  for (const std::string& line :
       lines_of(output_of("nm -S sample | awk 'NF == 4 && $3 ~ /[TtW]/ {print $1, $2}'"))) {
    const Address start = std::stoull(split(line, ' ')[0], nullptr, 16);
    const Symbol* symbol =
        module->symbol_at(start + std::stoull(split(line, ' ')[1], nullptr, 16) - 1);
    ASSERT_NE(symbol, nullptr) << line;
    EXPECT_EQ(symbol->start, start);
    ++checked;
  }
  for (const std::string& line :
       lines_of(output_of(R"(objdump -d sample | sed -n 's/^\(.*\) <\(.*@plt\)>:/\1 \2/p')"))) {
    const Symbol* stub = module->symbol_at(std::stoull(split(line, ' ')[0], nullptr, 16));
    ASSERT_NE(stub, nullptr) << line;
    EXPECT_EQ(stub->linkage_name, split(line, ' ')[1]);
    EXPECT_EQ(stub->kind, SymbolKind::plt);
    ++checked;
  }
  EXPECT_GT(checked, 6);
  EXPECT_EQ(module->name_of(only(*module, "_ZN2ns4workEi")), "ns::work");
  EXPECT_EQ(module->name_of(only(*module, "ns::twice<int>")), "ns::twice<int>");
}

TEST_P(Sample, LinesAndInlinedFramesAreThoseOfAddr2line) {
  const auto module = build(GetParam());
  const Symbol& work = only(*module, "ns::work");
  std::string ours, addresses;
  std::size_t deepest = 0;
  for (Address address = work.start; address < work.start + work.size; ++address) {
    addresses += fmt::format(" {:x}", address);
    const auto frames = module->frames_at(address);
    for (const SourceFrame& frame : frames)
      ours += fmt::format("{}:{}\n", frame.position.file, frame.position.line);
    ASSERT_FALSE(frames.empty());
    EXPECT_EQ(frames.back().function.name, "ns::work");
    deepest = std::max(deepest, frames.size());
  }
  EXPECT_EQ(ours,
            output_of("addr2line -i -e sample" + addresses + " | sed 's/ (disc.*//; s/:?/:0/'"));
  EXPECT_EQ(deepest, 3);
  EXPECT_TRUE(module->inlines("inner"));
  EXPECT_FALSE(module->inlines("work"));
}

TEST_P(Sample, TablesLeaveOutWhatTheLinkerDropped) {
  const auto module = build(GetParam());
  std::vector<std::uint32_t> declared;
  for (const SourceFunction& function : module->source_functions())
    declared.push_back(function.line);
  EXPECT_THAT(declared, testing::UnorderedElementsAre(5, 6, 9));
  std::set<std::uint32_t> lines;
  for (const LineRow& row : module->line_table()) {
    EXPECT_NE(module->symbol_at(row.start), nullptr);
    lines.insert(row.source.line);
  }
  EXPECT_THAT(lines, testing::AllOf(testing::IsSupersetOf({3, 5, 6, 10, 11}),
                                    testing::Not(testing::Contains(7))));
}

INSTANTIATE_TEST_SUITE_P(Compilers, Sample,
                         testing::Values("g++",
                                         "g++ -gdwarf-4 -gz -no-pie -fcf-protection -Wl,-z,ibtplt",
                                         "clang++"));

TEST_F(Sample, AStrippedFileHasItsFunctionsFromUnwindData) {
  const auto whole = build("g++");
  output_of("strip sample -o stripped");
  const Symbol& work = only(*whole, "ns::work");
  const auto stripped = open_elf(path("stripped"));
  const Symbol* found = stripped->symbol_at(work.start + work.size - 1);
  ASSERT_NE(found, nullptr);
  EXPECT_EQ(found->start, work.start);
  EXPECT_EQ(found->kind, SymbolKind::unnamed);
  EXPECT_EQ(stripped->file_code_at(work.start)[0],
            test::read_file(path("stripped"))[*stripped->offset_of(work.start)] & 0xff);
}

TEST_F(Sample, ADebugLinkIsFollowedButNotToAnotherBuild) {
  const Address work = only(*build("g++"), "ns::work").start;
  output_of(
      "mkdir .debug; objcopy --only-keep-debug sample .debug/sample.dbg; strip sample; "
      "objcopy --add-gnu-debuglink=.debug/sample.dbg sample linked");
  EXPECT_EQ(open_elf(path("linked"))->frames_at(work).back().function.line, 5);
  build("g++ -fno-plt");
  output_of("cp sample .debug/sample.dbg");
  EXPECT_FALSE(open_elf(path("linked"))->line_at(work).has_value());
}

// Without their guards, the next two block.
TEST_F(Sample, ASplitUnitIsFollowedButNotToAFifo) {
  const Address work = only(*build("g++ -gsplit-dwarf"), "ns::work").start;
  EXPECT_FALSE(open_elf(path("sample"))->frames_at(work).empty());
  output_of("for part in *.dwo; do rm $part; mkfifo $part; done");
  const auto module = open_elf(path("sample"));
  EXPECT_TRUE(module->frames_at(work).empty());
  EXPECT_TRUE(module->line_at(work).has_value());
}

TEST_F(Sample, SharedDwarfIsFollowedButNotToAFifo) {
  const Address work = only(*build("g++"), "ns::work").start;
  output_of("cp sample twin; dwz -m shared -M \"$PWD/shared\" sample twin");
  EXPECT_EQ(open_elf(path("sample"))->frames_at(work).back().function.name, "ns::work");
  output_of("rm shared; mkfifo shared");
  EXPECT_TRUE(open_elf(path("sample"))->frames_at(work).empty());
}

TEST(Names, ThatStandForEndlessTextAreCut) {
  // Each template argument holds the one before it three times.
  std::string name = "_Z1fI1AIiiE";
  for (const char last : std::string_view("123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
    name += fmt::format("S0_IS{0}_S{0}_S{0}_E", last);
  }
  const std::string text = demangle(name + "Evv");
  EXPECT_THAT(text, testing::StartsWith("f<A<int, int>, A<A<int, int>, "));
  EXPECT_EQ(text.size(), 16384);
}

TEST(Names, AreDemangledWithoutParameters) {
  std::vector<std::string> names;
  for (const char* name :
       {"_ZN2ns4workEi.cold", "_ZNSt6vectorIiSaIiEE9push_backERKi", "main.isra.0", "_Zbroken",
        "_ZN4core3ptr13drop_in_place17h0123456789abcdefE", "_RNvCs1234_7mycrate3foo"}) {
    names.push_back(demangle(name));
  }
  EXPECT_THAT(names,
              ElementsAre("ns::work.cold", "std::vector<int, std::allocator<int> >::push_back",
                          "main.isra.0", "_Zbroken", "core::ptr::drop_in_place", "mycrate::foo"));
  EXPECT_EQ(without_clone_suffix("f.constprop.0.cold"), "f");
  EXPECT_EQ(without_clone_suffix("main.partition"), "main.partition");
}

}  // namespace
}  // namespace hwtrace::image
