#include "capture/perf/slow_calls.h"

#include <asm/perf_regs.h>

#include <algorithm>

#include "base/cursor.h"
#include "recording/perf_format.h"

namespace hwtrace::capture::perf {
namespace {

#if defined(__aarch64__)
constexpr std::uint64_t sampled_registers = 1ULL << PERF_REG_ARM64_LR | 1ULL << PERF_REG_ARM64_SP;
constexpr Address pushed_by_call = 0;
#else
constexpr std::uint64_t sampled_registers = 1ULL << PERF_REG_X86_SP;
constexpr Address pushed_by_call = 8;
#endif

}  // namespace

void ask_for_hits(perf_event_attr& breakpoint) {
  breakpoint.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  breakpoint.sample_regs_user = sampled_registers;
  breakpoint.sample_stack_user = sizeof(Address);
}

Hit read_hit(Bytes sample) {
  Cursor body(sample, "a sample from the kernel");
  body.take(sizeof(perf_event_header) + sizeof(std::uint64_t));  // and the event's id
  Hit hit{.ip = body.read<Address>()};
  hit.tid = body.read<recording::perf::TaskIds>().tid;
  hit.time = body.read<Nanoseconds>();
  body.read<std::uint64_t>();  // the CPU
  if (body.read<std::uint64_t>() == PERF_SAMPLE_REGS_ABI_NONE) return hit;
  if (pushed_by_call == 0) hit.return_address = body.read<Address>();
  hit.stack = body.read<Address>();
  if (pushed_by_call != 0 && body.read<std::uint64_t>() != 0) {
    hit.return_address = body.read<Address>();
  }
  return hit;
}

// Calls whose frames are no higher than this one's have ended unseen.
void SlowCalls::enter(const Hit& hit) {
  std::vector<Hit>& calls = open_[hit.tid];
  while (!calls.empty() && calls.back().stack <= hit.stack) calls.pop_back();
  if (hit.return_address != 0) calls.push_back(hit);
}

bool SlowCalls::leave(const Hit& hit) {
  const auto thread = open_.find(hit.tid);
  if (thread == open_.end()) return false;
  bool slow = false;
  std::vector<Hit>& calls = thread->second;
  for (; !calls.empty() && calls.back().stack + pushed_by_call <= hit.stack; calls.pop_back()) {
    const Hit& call = calls.back();
    slow |= call.return_address == hit.ip && call.stack + pushed_by_call == hit.stack &&
            hit.time - call.time > limit_;
  }
  return slow;
}

std::vector<Address> SlowCalls::awaited(std::size_t most) const {
  std::vector<Hit> calls;
  for (const auto& [tid, open] : open_) calls.append_range(open);
  std::ranges::sort(calls, {}, &Hit::time);
  std::vector<Address> addresses;
  for (const Hit& call : calls) {
    if (addresses.size() < most && !std::ranges::contains(addresses, call.return_address)) {
      addresses.push_back(call.return_address);
    }
  }
  return addresses;
}

}  // namespace hwtrace::capture::perf
