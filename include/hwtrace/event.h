#pragma once

#include <string_view>

#include "hwtrace/export.h"
#include "hwtrace/types.h"

namespace hwtrace {

// `at` is the address of the next instruction that would have run, unless said otherwise.
enum class EventKind : std::uint8_t {
  enabled,         // tracing begins at `at`
  disabled,        // the last instruction left what is traced, for `to` if that is known
  async_disabled,  // an interrupt, fault, signal or the recorder stopped tracing before `at`
  async_branch,    // an interrupt, fault, signal, abort or VM exit went from `at` to `to`
  gap,             // flow is missing from `at` on, until the next `enabled`; see `reason`
  trace_stop,      // a TraceStop range was entered
  exec_mode,       // value: the new Isa
  interrupt_flag,  // value: RFLAGS.IF
  paging,          // value: CR3; detail: 1 in a guest
  vmcs,            // value: its address
  tsx_begin,
  tsx_commit,
  tsx_abort,
  ptwrite,      // value: the operand; at: the instruction, if known
  frequency,    // value: core-to-bus ratio
  exec_stop,    //
  mwait,        // value: hints; detail: extensions
  power_entry,  // value: C-state and sub-state; detail: 1 if hardware asked
  power_exit,   // value: last and deepest C-state; detail: wake reason
  maintenance,  // value: payload
  cpu_event,    // Event Trace. detail: the CFE type; value: vector
  event_data,   // Event Trace. detail: the EVD type; value: payload
  block_item,   // PEBS. detail: block type << 8 | item id; value: payload
  trigger,      // value: trigger bit vector
};

enum class GapReason : std::uint8_t {
  none,
  overflow,        // the trace unit could not keep up
  data_lost,       // the recorder could not keep up, or the ring was overwritten
  code_missing,    // no bytes for `at`
  unknown_opcode,  // at `at`
  bad_packet,      // bytes that are no packet
  bad_context,     // a packet where none of its kind can be
  mismatch,        // the trace does not fit the code
  unknown_return,  // a compressed return whose call lies in an earlier gap
  endless_loop,    // the code loops without a branch that the trace could tell about
};

struct Event {
  EventKind kind = EventKind::gap;
  GapReason reason = GapReason::none;
  bool resumed = false;  // `enabled` at the address where tracing had stopped
  bool status = false;   // no change in the program: decoding began here, or found its way again
  std::uint32_t detail = 0;
  Address at = no_address;
  Address to = no_address;
  std::uint64_t value = 0;
  Nanoseconds time = 0;
  std::uint64_t offset = 0;  // of a gap, in the stream
};

HWTRACE_API std::string_view name_of(EventKind kind);
HWTRACE_API std::string_view name_of(GapReason reason);

}  // namespace hwtrace
