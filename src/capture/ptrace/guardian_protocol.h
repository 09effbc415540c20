#pragma once

#include <array>

#include "capture/ptrace/tracee.h"
#include "capture/ptrace/waiter.h"

// What a GuardianLink and its process say to each other, a datagram each. Both run the same build.
namespace hwtrace::capture {

struct GuardianRequest {
  // Each does what the Tracee method of its name does.
  enum class Kind : std::uint8_t {
    ptrace,
    set_breakpoints,
    correct_blocked_signals,
    open_memory,
    promise_registers,
    cover,
    uncover,
  };

  Kind kind = Kind::ptrace;
  bool wants_answer = false;
  int operation = 0;  // PTRACE_*
  pid_t tid = 0;
  std::uint64_t serial = 0;  // of the stop that it answers; it is dropped if a later one has come
  std::uint64_t where = 0;
  std::uint64_t what = 0;
  std::uint32_t size = 0;
  alignas(std::uint64_t) std::array<std::uint8_t, sizeof(Registers)> data{};

  Bytes bytes() const { return {data.data(), size}; }
};

// A report, with all that the tracer would ask about a stop. With no thread it is an answer.
struct GuardianMessage {
  Report report;
  int error = 0;  // of an answer
  std::uint64_t serial = 0;
  Registers registers{};
  siginfo_t signal{};
  std::uint64_t blocked_signals = 0;
  std::uint64_t event_message = 0;
  Tracee::Rseq rseq;
  bool trap_pending = false;
};

}  // namespace hwtrace::capture
