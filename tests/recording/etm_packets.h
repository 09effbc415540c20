#pragma once

#include "recording/stage.h"

// A small arm64 program, and the ETMv4 packets of its runs.
namespace hwtrace::test::etm {

// main:   nop; bl helper; cbz x0, main; svc 0; b .
// helper: nop; ret
inline const std::string code = packed(0xd503201fU, 0x94000004U, 0xb4ffffc0U, 0xd4000001U,
                                       0x14000000U, 0xd503201fU, 0xd65f03c0U);
inline constexpr Address main_start = 0x1000;
inline constexpr std::uint64_t context_ids = 1 << 6;

inline const std::string start_of_trace = std::string(11, '\0') + packed('\x80', '\x01', '\0');
inline const std::string taken = "\xf7";
inline const std::string not_taken = "\xf6";

inline std::string address_bytes(Address address) {
  return packed((address >> 2 & 0x7f) | (address >> 9 & 0x7f) << 8 | (address & ~0xffffUL));
}
inline std::string address(Address at) { return "\x9d" + address_bytes(at); }
inline std::string trace_on(Address at, std::int32_t tid) {
  return "\x04\x85" + address_bytes(at) + "\xb0" + packed(tid);
}

// Twice through the loop, and into the system call.
inline std::string one_run(std::int32_t tid) {
  const std::string call = taken + taken + address(main_start + 8);
  return trace_on(main_start, tid) + call + taken + call + not_taken + "\x06\x05" +
         address(main_start + 16);
}

inline std::string rows_of_run(const std::string& prefix) {
  std::string rows;
  for (const char* row :
       {"1000", "1004", "1014", "1018", "1008", "1000", "1004", "1014", "1018", "1008", "100c"}) {
    rows += prefix + row + "\n";
  }
  return rows;
}

// 16-byte frames in which each begins with the id, and keeps its even bytes' low bits in the last.
inline std::string framed(std::uint8_t trace_id, std::string data) {
  data.resize((data.size() + 13) / 14 * 14, '\x70');  // "ignore" packets
  std::string frames;
  for (std::size_t at = 0; at < data.size(); at += 14) {
    std::string frame = static_cast<char>(trace_id << 1 | 1) + data.substr(at, 14) + '\0';
    for (unsigned i = 2; i < 15; i += 2) {
      frame[15] = static_cast<char>(frame[15] | (frame[i] & 1) << i / 2);
      frame[i] &= ~1;
    }
    frames += frame;
  }
  return frames;
}

}  // namespace hwtrace::test::etm
