#include "capture/ptrace/stepper.h"

#include "base/bytes.h"
#include "capture/clock.h"

namespace hwtrace::capture {
namespace {

constexpr std::uint16_t int_80_opcode = 0x80cd;
constexpr std::uint8_t pushf_opcode = 0x9c;
constexpr std::uint8_t popf_opcode = 0x9d;

bool is_bare_opcode(Bytes instruction, std::uint8_t opcode) {
  const bool prefixed =
      instruction.size() == 2 && (instruction[0] == 0x66 || instruction[0] >> 4 == 4);
  return (instruction.size() == 1 || prefixed) && instruction.back() == opcode;
}

}  // namespace

bool is_pushf(Bytes instruction) { return is_bare_opcode(instruction, pushf_opcode); }

bool Stepper::prepare(Process& process, ThreadTrace& trace, const Registers& registers) {
  pc_ = registers.rip - (registers.restarts_syscall() ? syscall_size : 0);
  std::array<std::uint8_t, x86::max_instruction_size> bytes{};
  {
    const std::lock_guard lock(process.mutex);
    if (!process.code.is_executable(pc_)) process.code.refresh();
    const Bytes code = process.code.fetch(pc_, bytes).bytes;
    instruction_ = x86::decode(code, pc_, Isa::x86_64);
    const bool known = instruction_.status == x86::DecodeStatus::ok;
    process.code.publish(pc_, known ? code.first(instruction_.size) : code);
  }
  const auto opcode = load<std::uint16_t>(bytes.data());
  is_syscall_ = opcode == syscall_opcode;
  calls_kernel_ = is_syscall_ || opcode == int_80_opcode;
  const Bytes whole = Bytes(bytes).first(instruction_.size);
  pushes_flags_ = is_pushf(whole);
  loads_flags_ = is_bare_opcode(whole, popf_opcode) || instruction_.kind == BranchKind::far_return;
  trace.resume(process, registers);
  return is_syscall_;
}

void Stepper::resume(const Tracee& tracee) {
  if (calls_kernel_) {
    phase_ = Phase::entering_kernel;
    return tracee.run_to_syscall();
  }
  // The kernel resets the handler of a trap that it finds blocked.
  if (const std::uint64_t mask = tracee.blocked_signals(); mask & signal_bit(SIGTRAP)) {
    tracee.set_blocked_signals(mask & ~signal_bit(SIGTRAP));
    own_mask_ = mask;
  }
  phase_ = Phase::stepping;
  tracee.step();
}

void Stepper::entered_kernel(ThreadTrace& trace, const Registers& registers) {
  const Ticks now = read_ticks();
  trace.note_wait(now);
  trace.stamp(now);
  trace.enter_kernel();
  adopt_syscall(is_syscall_ ? registers.orig_rax : ~std::uint64_t{0});
}

void Stepper::adopt_syscall(std::uint64_t number) {
  phase_ = Phase::in_kernel;
  syscall_number_ = number;
}

void Stepper::stopped(const Tracee& tracee, Process& process, ThreadTrace& trace,
                      Registers& registers, bool trapped) {
  if (std::exchange(phase_, Phase::idle) != Phase::stepping) return;
  if (const auto mask = std::exchange(own_mask_, std::nullopt)) tracee.set_blocked_signals(*mask);
  if (loads_flags_ && !trapped && registers.rip == pc_) {
    registers.eflags &= ~trap_flag;  // the kernel left that to the instruction, which has not run
    tracee.set_registers(registers);
  }
  // A REP instruction traps after each round.
  if (registers.rip == pc_ && (!trapped || instruction_.repeats)) return;
  retire(trace, registers.rip);
  if (pushes_flags_ && !(registers.eflags & trap_flag)) {
    tracee.poke(registers.rsp, process.code.read<std::uint64_t>(registers.rsp) & ~trap_flag);
  }
}

void Stepper::retire(ThreadTrace& trace, Address to) const {
  const Address next = pc_ + instruction_.size;
  if (instruction_.kind == BranchKind::syscall) return trace.enter_kernel();
  const bool direct = instruction_.target != no_address;
  const bool falls_through =
      instruction_.kind == BranchKind::none || instruction_.kind == BranchKind::conditional;
  const bool possible = (falls_through && to == next) || (direct && to == instruction_.target) ||
                        (!falls_through && !direct);
  // If not, the kernel or the CPU moved the thread: an rseq or TSX abort, or an emulated call.
  if (!possible || instruction_.status != x86::DecodeStatus::ok) return trace.interrupt();
  if (instruction_.kind == BranchKind::none) {
    trace.monitor().reach(to);
  } else {
    trace.stamp(read_ticks());
    trace.monitor().branch(instruction_.kind, next, to);
  }
  trace.hold_at(to);
}

}  // namespace hwtrace::capture
