// Real recordings, cut, flipped, zeroed and spliced.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>

#include "base/bytes.h"
#include "fuzz/reading.h"
#include "pt/sync.h"
#include "recording/recording.h"
#include "support/workspace.h"

namespace hwtrace::test {
namespace {

namespace fs = std::filesystem;

std::string damaged(std::string file, std::mt19937& random) {
  // Headers and sideband are small parts of a file, but have most of its structure.
  const auto place = [&] {
    return random() % (random() % 2 == 0 ? file.size() : std::min<std::size_t>(file.size(), 3000));
  };
  const std::size_t at = place();
  const std::size_t size =
      std::min<std::size_t>(file.size() - at, 1 + random() % (1 << random() % 12));
  switch (random() % 4) {
    case 0:
      return file.substr(0, at);
    case 1:
      for (unsigned flips = 1 + random() % 16; flips != 0; --flips)
        file[place()] ^= static_cast<char>(1 << random() % 8);
      return file;
    case 2:
      return file.replace(at, size, size, '\0');
    default:
      return file.replace(at, random() % 2 == 0 ? size : 0, file.substr(place(), size));
  }
}

// Returns the wait status of a process that has 1 GB and 10 seconds.
int status_of_reading(const fs::path& path, unsigned command) {
  const pid_t child = fork();
  if (child == 0) {
    constexpr rlimit seconds{10, 10};
    setrlimit(RLIMIT_CPU, &seconds);
#ifndef __SANITIZE_ADDRESS__
    constexpr rlimit memory{1'000'000'000, 1'000'000'000};
    setrlimit(RLIMIT_AS, &memory);
#endif
    alarm(300);
    try {
      answer(Trace::open(path), command);
    } catch (const Error&) {
      _exit(0);
    } catch (...) {
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

class Damage : public testing::Test, public Workspace {
 protected:
  struct Victim {
    fs::path opened;
    fs::path changed;
    std::string content;
  };

  std::vector<Victim> victims() const {
    output_of(
        "mkdir v; hwtrace record -o v/a -- true; hwtrace record -o v/b --timing cycles --ring 8K "
        "-- sh -c 'true | cat'");
    output_of(fmt::format("cp -r {}/*.data v",
                          shell_quoted((source_dir() / "tests/recordings").string())));
    if (fs::exists(corpus_dir())) {
      output_of(fmt::format(
          "to=$PWD/v; cd {}; cp -r --no-preserve=mode perf/intel_pt/*.data "
          "perf/cs_etm/simpleperf-{{etm,small,kernel}}.data "
          "perf/plain/zstd-compressed.data coresight/{{TC2,ete-src_addr,juno_r1_1}} $to",
          shell_quoted(corpus_dir().string())));
    }
    std::vector<Victim> all;
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(path("v")), {})) {
      if (!fs::is_directory(entry)) all.push_back({entry, entry, read_file(entry)});
      for (const char* name : {"cstrace.bin", "session1.bin", "trace.ini", "data"}) {
        if (fs::is_directory(entry) && fs::exists(entry / name))
          all.push_back({entry, entry / name, read_file(entry / name)});
      }
    }
    return all;
  }

  void survive(unsigned count) const {
    const std::vector<Victim> all = victims();
    for (unsigned seed = 0; seed < count; ++seed) {
      std::mt19937 random(seed);
      const Victim& victim = all[seed % all.size()];
      const std::string name = fs::relative(victim.changed, path());
      write(name, damaged(victim.content, random));
      const unsigned command = random();
      EXPECT_EQ(status_of_reading(victim.opened, command), 0)
          << name << ", seed " << seed << ", command " << command;
      write(name, victim.content);
    }
  }
};

class FullDamage : public Damage {};

TEST_F(Damage, CausesNoCrashAndNoHang) { survive(200); }

TEST_F(FullDamage, TenThousandTimesCausesNoCrashAndNoHang) { survive(10'000); }

TEST_F(Damage, InsideTheTraceCostsOnlyTheStretchUpToTheNextPsb) {
  output_of("hwtrace record --psb-period 1 -- ls / >/dev/null");
  const std::string whole = read_file(path("hwtrace.data"));
  const recording::Recording recording = recording::open(text_bytes(whole), "");
  const Rope& trace = recording.streams.at(0).bytes;
  const auto flow_with = [&](std::uint64_t from, std::uint64_t to,
                             const std::function<char()>& byte) {
    std::string file = whole;
    for (std::uint64_t at = from; at < to; ++at)
      file[trace.contiguous_at(at).data() - text_bytes(whole).data()] = byte();
    FlowOptions options{.rows = {.fields = {"ip"}}};
    options.branches = true;
    StringOutput out;
    write_flow(Trace::open(text_bytes(file)), {}, options, out);
    return out.text;
  };
  const std::uint64_t begin = pt::find_psb(trace, 1);
  const std::uint64_t end = pt::find_psb(trace, begin + 1);
  ASSERT_LT(end, trace.size());
  const std::string before = flow_with(begin, trace.size(), [] { return 0; });
  const std::string after = flow_with(0, end, [] { return 0; });
  ASSERT_GT(std::min(before.size(), after.size()), 1000);
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const std::uint64_t at = begin + random() % (end - begin);
    const std::string flow = flow_with(at, std::min<std::uint64_t>(end, at + 1 + random() % 64),
                                       [&] { return static_cast<char>(random()); });
    EXPECT_TRUE(flow.starts_with(before) && flow.ends_with(after)) << seed;
  }
}

}  // namespace
}  // namespace hwtrace::test
