#include "vm/firmware.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/bytes.h"

namespace hwtrace::test {
namespace {

constexpr Address rom = 0xf0000;
constexpr Address paged = 0x200000;
constexpr Address straddling = 0x9000 - 3;
constexpr unsigned spins = 20000;

// Columns of nasm's listing.
constexpr std::size_t address_column = 7;
constexpr std::size_t continuation_column = 34;
constexpr std::size_t source_column = 40;

}  // namespace

Firmware::Firmware(const Workspace& workspace) : workspace_(workspace) {
  const std::string source = source_dir() / "tests/vm/programs/modes.asm";
  const std::string listing = workspace.output_of(
      fmt::format("nasm -f bin {} -o modes.bin -l listing && cat listing", shell_quoted(source)));
  std::vector<std::string> waiting;
  bool continued = false;
  for (const std::string& line : lines_of(listing)) {
    if (line.ends_with(':'))
      waiting.push_back(line.substr(source_column, line.size() - source_column - 1));
    if (line.size() <= address_column || line[address_column] != '0') continue;
    const Address address = rom + std::stoul(line.substr(address_column, 8), nullptr, 16);
    if (!continued) instructions_.insert(address);
    continued = line.size() > continuation_column && line[continuation_column] == '-';
    for (const std::string& label : std::exchange(waiting, {})) labels_[label] = address;
  }
}

std::string Firmware::command() {
  return "timeout 120 qemu-system-x86_64 -accel tcg -nic none -nodefaults -display none -no-reboot "
         "-cpu qemu64,-apic -bios modes.bin -debugcon file:ticks";
}

Flow Firmware::run(const std::string& from, const std::string& to) const {
  return {instructions_.find(labels_.at(from)), instructions_.find(labels_.at(to))};
}

Flow Firmware::expected() const {
  Flow flow = {0xfffffff0};
  const auto add = [&](const char* from, const char* to) {
    std::ranges::copy(run(from, to), std::back_inserter(flow));
  };
  const auto add_copy = [&](const char* from, const char* to, Address place) {
    for (const Address address : run(from, to)) flow.push_back(address - labels_.at(from) + place);
  };
  add("real", "real_loop");
  for (int i = 0; i < 3; ++i) {
    add("real_loop", "real_loop_rest");
    add("real_function", "real_service");
    flow.push_back(labels_.at("real_loop_rest"));
  }
  flow.push_back(run("real_loop_rest", "real_rest").back());
  add("real_service", "protected");
  add("real_rest", "real_function");
  add("protected", "protected_rest");
  add("make_tables", "long_mode");
  add("protected_rest", "make_tables");
  add("long_mode", "spin");
  for (unsigned left = spins; left > 0; --left) {
    add("spin", "spin_odd");
    if (left % 2 == 1) {
      add("spin_odd", "spin_rest");
      add("leaf", "timer");
    }
    add("spin_rest", "spin_end");
  }
  add("spin_end", "faulting");
  add("page_fault", "first_code");
  add("faulting", "other_space");
  add_copy("first_code", "second_code", paged);
  add("other_space", "first_space_again");
  add_copy("second_code", "end_of_copied_code", paged);
  add("first_space_again", "rewrite");
  add_copy("first_code", "second_code", paged);
  add("rewrite", "straddle");
  add_copy("second_code", "end_of_copied_code", paged);
  add("straddle", "to_user");
  add_copy("first_code", "second_code", straddling);
  add("to_user", "user_rest");
  add("leaf", "timer");
  add("user_rest", "triple_fault");
  return flow;
}

unsigned Firmware::remove_timer(Flow& flow) const {
  const Flow handler = run("timer", "page_fault");
  unsigned count = 0;
  for (auto at = flow.begin();; ++count) {
    at = std::search(at, flow.end(), handler.begin(), handler.end());
    if (at == flow.end()) return count;
    at = flow.erase(at, at + handler.size());
  }
}

unsigned Firmware::timer_interrupts() const {
  const std::string bytes = read_file(workspace_.path("ticks"));
  return bytes.size() == 4 ? load<std::uint32_t>(bytes.data()) : 0;
}

}  // namespace hwtrace::test
