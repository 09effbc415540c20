#include <bit>

#include "pt/unit.h"

namespace hwtrace::pt {
namespace {

constexpr std::size_t most_bytes_per_run = 16;
constexpr std::size_t runs_ahead = 256;  // they come from another core's cache

// How to lay out a number of outcomes in short TNTs, of which only the first may not be full.
struct TntLayout {
  std::uint64_t stop_bits;
  std::uint32_t shift;
  std::uint32_t size;
};

constexpr auto tnt_layouts = [] {
  std::array<TntLayout, 48> layouts{};
  for (unsigned count = 1; count < layouts.size(); ++count) {
    const unsigned size = (count + 5) / 6;
    layouts[count] = {0x80808080'80808080 & low_bits(count / 6 * 8), 64 - 8 * size, size};
  }
  return layouts;
}();

// By the highest bit in which the address differs from the last: the first byte, and the size.
constexpr auto tip_layouts = [] {
  std::array<std::array<std::uint8_t, 2>, 64> layouts{};
  for (unsigned bit = 0; bit < layouts.size(); ++bit) {
    const unsigned ip_bytes = std::min(bit / 16 + 1, 3U);
    layouts[bit] = {std::uint8_t(ip_bytes << 5 | 0x0d), std::uint8_t(1 + 2 * ip_bytes)};
  }
  return layouts;
}();

struct Position {
  std::uint8_t* at;
  Address last_ip;
};

// Has no branch that depends on the trace, which is as hard to predict as the program was.
[[gnu::always_inline]] inline std::size_t encode_runs(std::span<const Unit::Run> runs,
                                                      Position& position) {
  auto [at, last_ip] = position;
  const Unit::Run* run = runs.data();
  for (const Unit::Run* end = run + runs.size(); run != end; ++run) {
    __builtin_prefetch(run + runs_ahead);
    const auto [outcomes, to] = *run;
    if ((outcomes >> 48 | to >> 47) != 0) break;
    const TntLayout& tnts = tnt_layouts[63 - std::countl_zero(outcomes | 1)];
    std::uint64_t groups = (outcomes & 0xffffff) | (outcomes >> 24) << 32;
    groups = (groups & 0x00000fff'00000fff) | (groups & 0x00fff000'00fff000) << 4;
    groups = (groups & 0x003f003f'003f003f) << 1 | (groups & 0x0fc00fc0'0fc00fc0) << 3;
    store(at, std::byteswap((groups | tnts.stop_bits) << tnts.shift));
    at += tnts.size;
    const auto& [header, size] = tip_layouts[63 - std::countl_zero((to ^ last_ip) | 1)];
    store(at, to << 8 | header);
    at += size;
    last_ip = to;
  }
  position = {at, last_ip};
  return run - runs.data();
}

#if defined(__x86_64__)
[[gnu::target("bmi,bmi2,lzcnt,movbe")]] std::size_t encode_runs_bmi(std::span<const Unit::Run> runs,
                                                                    Position& position) {
  return encode_runs(runs, position);
}
#endif

std::size_t encode_runs_for_cpu(std::span<const Unit::Run> runs, Position& position) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    return encode_runs_bmi(runs, position);
  }
#endif
  return encode_runs(runs, position);
}

}  // namespace

std::size_t Unit::indirects(std::span<const Run> runs) {
  if (pending_count_ != 0) return 0;
  const std::size_t room = std::max<std::ptrdiff_t>(attention_ - at_, 0) / most_bytes_per_run;
  Position position{at_, last_ip_};
  const std::size_t taken = encode_runs_for_cpu(runs.first(std::min(runs.size(), room)), position);
  at_ = position.at;
  last_ip_ = position.last_ip;
  return taken;
}

}  // namespace hwtrace::pt
