#include "capture/ptrace/thread_trace.h"

#include "base/fail.h"
#include "capture/clock.h"

namespace hwtrace::capture {

bool Process::cover(const Tracee& tracee, const std::vector<AddressRange>& ranges) {
  covers = ranges;
  for (const AddressRange& range : ranges) {
    if (tracee.cover(range.first, range.last - range.first + 1)) continue;
    uncover(tracee);
    return false;
  }
  return true;
}

void Process::uncover(const Tracee& tracee) {
  if (!std::exchange(covers, {}).empty()) tracee.uncover();
}

ThreadTrace::ThreadTrace(Recorder& recorder, const sideband::Task& task,
                         const pt::UnitConfig& config)
    : rate_(recorder.rate()),
      buffer_(recorder.open_buffer({.pid = task.pid, .tid = task.tid})),
      unit_(config, [this](Bytes packets) { buffer_.write(packets); }),
      monitor_(unit_, gate_),
      timed_(recorder.options().timing != Timing::none || recorder.options().slower_than != 0) {
  monitor_.on_snapshot = [&recorder, tid = task.tid] {
    recorder.snapshot(fmt::format("--snapshot-at, in thread {}", tid));
  };
}

ThreadTrace::~ThreadTrace() {
  unit_.flush();
  buffer_.close();
}

void ThreadTrace::set_wanted(bool wanted) {
  if (std::exchange(wanted_, wanted) != wanted) interrupt();
  monitor_.set_wanted(wanted);
}

void ThreadTrace::update_gate(Process& process) {
  if (process.code.version() == gate_version_) return;
  const std::lock_guard lock(process.mutex);
  gate_version_ = process.code.version();
  gate_ = process.code.gate();
}

void ThreadTrace::resume(Process& process, const Registers& registers) {
  update_gate(process);
  // The program sees one call however often it is restarted, and the trace already shows it.
  if (registers.restarts_syscall()) return interrupt();
  const bool new_code = std::exchange(code_version_, gate_version_) != gate_version_;
  if (new_code && in_user_code_ && position_ == registers.rip) restart_at(position_, read_ticks());
  continue_at(registers.rip, read_ticks());
}

void ThreadTrace::continue_at(Address pc, Ticks now) {
  if (in_user_code_ && pc == position_) return;
  interrupt();
  unit_.time(now);
  monitor_.reach(pc);
  position_ = pc;
  in_user_code_ = true;
}

void ThreadTrace::restart_at(Address pc, Ticks now) {
  const bool was_enabled = unit_.enabled();
  if (was_enabled) unit_.disable_before(pc);
  unit_.time(now);
  if (was_enabled) unit_.enable(pc);
}

void ThreadTrace::interrupt() {
  if (in_user_code_) monitor_.leave_before(position_);
  in_user_code_ = false;
}

void ThreadTrace::enter_kernel() {
  if (!in_user_code_) return;
  monitor_.leave();
  in_user_code_ = false;
  ++kernel_entries_;
}

void ThreadTrace::note_wait(Ticks now) {
  if (!timed_ || !unit_.enabled() || now <= unit_.now()) return;
  constexpr std::uint64_t recorder_time_tag = std::uint64_t{0x6877} << 48;
  const Nanoseconds wait = rate_.to_nanoseconds(now) - rate_.to_nanoseconds(unit_.now());
  unit_.packet({.kind = pt::PacketKind::mnt, .value = recorder_time_tag | (wait & low_bits(48))});
}

}  // namespace hwtrace::capture
