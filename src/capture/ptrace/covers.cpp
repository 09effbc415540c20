#include "capture/ptrace/covers.h"

#include <fcntl.h>

#include <algorithm>

#include "base/fail.h"
#include "capture/process.h"

namespace hwtrace::capture {
namespace {

UniqueFd open_memory_to_write(pid_t tid) {
  return UniqueFd(open(fmt::format("/proc/{}/mem", tid).c_str(), O_RDWR | O_CLOEXEC));
}

bool write_memory(const UniqueFd& memory, Address start, Bytes bytes) {
  return pwrite(memory.get(), bytes.data(), bytes.size(), start) == std::ssize(bytes);
}

}  // namespace

bool Covers::add(pid_t tid, Address start, std::size_t size) {
  if (!std::exchange(in_place_, true)) covers_.clear();
  if (!memory_) memory_ = open_memory_to_write(tid);
  const Cover& cover = covers_.emplace_back(Cover{start, read_memory(memory_, start, size)});
  return cover.own_code.size() == size &&
         write_memory(memory_, start, std::vector<std::uint8_t>(size, breakpoint_opcode));
}

// What the program has written there meanwhile stays.
void Covers::restore(const UniqueFd& memory, const Cover& cover, bool only_if_whole) {
  std::vector<std::uint8_t> code = read_memory(memory, cover.start, cover.own_code.size());
  if (only_if_whole && std::ranges::count(code, breakpoint_opcode) != std::ssize(code)) return;
  std::ranges::transform(code, cover.own_code, code.begin(),
                         [](auto now, auto own) { return now == breakpoint_opcode ? own : now; });
  write_memory(memory, cover.start, code);
}

void Covers::lift() {
  if (!std::exchange(in_place_, false)) return;
  for (const Cover& cover : covers_) restore(memory_, cover, false);
}

// The copy may have been made just before they were lifted.
void Covers::lift_in_copy(pid_t child) const {
  if (covers_.empty()) return;
  const UniqueFd memory = open_memory_to_write(child);
  for (const Cover& cover : covers_) restore(memory, cover, !in_place_);
}

bool Covers::owns(Address address) const {
  return std::ranges::any_of(covers_, [&](const Cover& cover) {
    if (address - cover.start >= cover.own_code.size()) return false;
    const std::uint8_t own = cover.own_code[address - cover.start];
    return own != breakpoint_opcode &&
           (in_place_ || read_memory(memory_, address, 1) == std::vector{own});
  });
}

}  // namespace hwtrace::capture
