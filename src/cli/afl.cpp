#include <fcntl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "base/fail.h"
#include "cli/record_options.h"
#include "cli/values.h"
#include "hwtrace/fork_server.h"
#include "hwtrace/output.h"

// The protocol is that of AFL++'s include/config.h and include/types.h.
namespace hwtrace::cli {
namespace {

constexpr int afl_failure_status = 125;
constexpr int from_fuzzer = 198;
constexpr int to_fuzzer = 199;
constexpr std::size_t usual_map_size = 1 << 16;
constexpr std::size_t largest_map_size = 1 << 23;  // that the greeting can name

constexpr std::uint32_t greeting(std::size_t map_size) {
  constexpr std::uint32_t has_options = 0x80000001;
  constexpr std::uint32_t names_map_size = 0x40000000;
  return has_options | names_map_size | (map_size - 1) << 1;
}

// Empty if no fuzzer has given one. afl-fuzz looks for this variable's name in what it starts.
std::span<std::uint8_t> fuzzers_map(std::size_t size) {
  const char* text = std::getenv("__AFL_SHM_ID");
  if (!text) return {};
  const int id = std::atoi(text);
  shmid_ds segment{};
  void* const map = shmat(id, nullptr, 0);
  if (shmctl(id, IPC_STAT, &segment) != 0 || reinterpret_cast<std::intptr_t>(map) == -1) {
    fail_errno("cannot attach the map that __AFL_SHM_ID names");
  }
  if (segment.shm_segsz < size) {
    fail_usage("the fuzzer's map has {} bytes; set AFL_MAP_SIZE={}", segment.shm_segsz, size);
  }
  return {static_cast<std::uint8_t*>(map), size};
}

bool tell_fuzzer(std::uint32_t word) { return write(to_fuzzer, &word, sizeof word) == sizeof word; }

void serve_fuzzer(ForkServer& server, std::span<std::uint8_t> map) {
  if (!tell_fuzzer(greeting(map.size()))) return;
  for (std::uint32_t request = 0; read(from_fuzzer, &request, sizeof request) == sizeof request;) {
    if (!tell_fuzzer(server.start_run()) || !tell_fuzzer(server.finish_run(map))) return;
  }
}

void say_to_user(const std::string& line) { fmt::print(stderr, "hwtrace: {}\n", printable(line)); }

int run_afl(const RecordOptions& options, std::size_t map_size) {
  // Closing at exec keeps them from the command, and tells whether there is a fuzzer.
  const bool serves =
      fcntl(from_fuzzer, F_SETFD, FD_CLOEXEC) == 0 && fcntl(to_fuzzer, F_SETFD, FD_CLOEXEC) == 0;
  std::span<std::uint8_t> map = fuzzers_map(map_size);
  std::vector<std::uint8_t> own_map(map.empty() ? map_size : 0);
  if (map.empty()) map = own_map;
  ForkServer server(options, say_to_user);
  if (serves) {
    serve_fuzzer(server, map);
    return 0;
  }
  server.start_run();
  const int status = server.finish_run(map);
  if (!own_map.empty()) {
    say_to_user(
        fmt::format("one run set {} of {} map bytes; to fuzz, start this command from "
                    "afl-fuzz: see hwtrace afl --help",
                    map.size() - std::ranges::count(map, 0), map.size()));
  } else if (WIFSIGNALED(status)) {
    kill(getpid(), WTERMSIG(status));  // a fuzzer with no fork server waits for this process
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

Command afl_command() {
  auto options = std::make_shared<RecordOptions>();
  auto map_size = std::make_shared<std::size_t>(usual_map_size);
  std::vector<Option> accepted = record_options(*options);
  std::erase_if(accepted, [](const Option& option) {
    const std::set<std::string> kept = {"--source", "--filter", "--start-at", "--stop-at"};
    return option.arity != Arity::rest && !kept.contains(option.names);
  });
  accepted.push_back({"--map-size", "SIZE", "Of the coverage map. Default: 64K", Arity::once,
                      [map_size](const std::string& text) {
                        *map_size = parse_size(text);
                        if (*map_size % 64 != 0 || *map_size - 1 >= largest_map_size) {
                          fail_usage("it must be a multiple of 64 bytes, up to 8M");
                        }
                      }});
  return {.name = "afl",
          .rank = 130,
          .summary = "Be an AFL++ fork server for an uninstrumented program",
          .examples =
              "  afl-fuzz -i seeds -o findings -- hwtrace afl -- ./parser @@\n"
              "  afl-fuzz -i seeds -o findings -- hwtrace afl --filter @libpng -- ./viewer @@\n"
              "  hwtrace afl -- ./parser seeds/first\n",
          .options = std::move(accepted),
          .run =
              [options, map_size] {
                if (options->command.empty()) fail_usage("give the command to fuzz after --");
                try {
                  return run_afl(*options, *map_size);
                } catch (const CommandError& error) {
                  say_to_user(error.what());
                  return error.status();
                }
              },
          .usage_status = afl_failure_status,
          .failure_status = afl_failure_status};
}

const Registration afl_registration(afl_command);

}  // namespace
}  // namespace hwtrace::cli
