#include "hwtrace/event.h"

namespace hwtrace {

std::string_view name_of(EventKind kind) {
  switch (kind) {
    case EventKind::enabled:
      return "enabled";
    case EventKind::disabled:
      return "disabled";
    case EventKind::async_disabled:
      return "async_disabled";
    case EventKind::async_branch:
      return "async_branch";
    case EventKind::gap:
      return "gap";
    case EventKind::trace_stop:
      return "trace_stop";
    case EventKind::exec_mode:
      return "exec_mode";
    case EventKind::interrupt_flag:
      return "interrupt_flag";
    case EventKind::paging:
      return "paging";
    case EventKind::vmcs:
      return "vmcs";
    case EventKind::tsx_begin:
      return "tsx_begin";
    case EventKind::tsx_commit:
      return "tsx_commit";
    case EventKind::tsx_abort:
      return "tsx_abort";
    case EventKind::ptwrite:
      return "ptwrite";
    case EventKind::frequency:
      return "frequency";
    case EventKind::exec_stop:
      return "exec_stop";
    case EventKind::mwait:
      return "mwait";
    case EventKind::power_entry:
      return "power_entry";
    case EventKind::power_exit:
      return "power_exit";
    case EventKind::maintenance:
      return "maintenance";
    case EventKind::cpu_event:
      return "cpu_event";
    case EventKind::event_data:
      return "event_data";
    case EventKind::block_item:
      return "block_item";
    case EventKind::trigger:
      return "trigger";
  }
  return "unknown";
}

std::string_view name_of(GapReason reason) {
  switch (reason) {
    case GapReason::none:
      return "none";
    case GapReason::overflow:
      return "overflow";
    case GapReason::data_lost:
      return "data_lost";
    case GapReason::code_missing:
      return "code_missing";
    case GapReason::unknown_opcode:
      return "unknown_opcode";
    case GapReason::bad_packet:
      return "bad_packet";
    case GapReason::bad_context:
      return "bad_context";
    case GapReason::mismatch:
      return "mismatch";
    case GapReason::unknown_return:
      return "unknown_return";
    case GapReason::endless_loop:
      return "endless_loop";
  }
  return "unknown";
}

}  // namespace hwtrace
