#include "flow/etm4_screen.h"

#include <algorithm>
#include <utility>

namespace hwtrace::flow {
namespace {

using Etm4Type = ocsd_etmv4_i_pkt_type;

constexpr std::uint64_t max_etm4_backlog = 16384;

bool is_etm4_address(Etm4Type type) {
  return type >= ETM4_PKT_I_ADDR_CTXT_L_32IS0 && type <= ETM4_PKT_I_ADDR_L_64IS1 &&
         type != ETE_PKT_I_TS_MARKER;
}

bool is_source_address(Etm4Type type) {
  return type >= ETE_PKT_I_SRC_ADDR_MATCH && type <= ETE_PKT_I_SRC_ADDR_L_64IS1;
}

bool is_etm4_atom(Etm4Type type) { return type >= ETM4_PKT_I_ATOM_F6 && type <= 0xff; }

bool cancels(Etm4Type type) {
  return type == ETM4_PKT_I_CANCEL_F1 || type == ETM4_PKT_I_CANCEL_F1_MISPRED ||
         type == ETM4_PKT_I_CANCEL_F2 || type == ETM4_PKT_I_CANCEL_F3;
}

bool mispredicts(Etm4Type type) {
  return type == ETM4_PKT_I_MISPREDICT || (cancels(type) && type != ETM4_PKT_I_CANCEL_F1);
}

}  // namespace

// OpenCSD believes any count of elements to commit or cancel. After a Q element it frees the next
// one too, and reads a Q that it has freed unless the packet has its own address.
bool Etm4Screen::passes_depth_rule(const ocsd_etmv4_i_pkt& packet) const {
  const Etm4Type type = packet.type;
  if (type == ETM4_PKT_I_Q) return depth_ == 0 && packet.Q_pkt.addr_present != 0;
  if (type == ETM4_PKT_I_COMMIT) return depth_ != 0 && packet.commit_elements <= deepest;
  if (cancels(type) || mispredicts(type)) return depth_ != 0 && packet.cancel_elements <= deepest;
  return true;
}

// A mispredict drops the addresses after the last atom. OpenCSD erases them under its iterator,
// which is harmless only for the newest element, with an older one left. Once a source address is
// cancelled it commits too early, and may leave none.
bool Etm4Screen::passes_mispredict_rule(const ocsd_etmv4_i_pkt& packet) {
  const Etm4Type type = packet.type;
  const bool drops_one = std::exchange(after_lone_address_, is_etm4_address(type) && after_atom_);
  after_atom_ = is_etm4_atom(type);
  saw_source_address_ |= is_source_address(type);
  if (is_etm4_address(type)) atoms_ = 0;
  if (after_atom_ || (mispredicts(type) && type != ETM4_PKT_I_CANCEL_F1_MISPRED)) {
    atoms_ += packet.atom.num;
  }
  if (cancels(type)) atoms_ -= std::min<std::uint64_t>(atoms_, packet.cancel_elements);
  return !mispredicts(type) || atoms_ != 0 || (drops_one && !cancels(type) && !saw_source_address_);
}

// OpenCSD takes the address after an exception without looking whether it is there.
bool Etm4Screen::passes_address_rule(const ocsd_etmv4_i_pkt& packet) {
  const Etm4Type type = packet.type;
  if (type == ETM4_PKT_I_CTXT || type == ETM4_PKT_I_IGNORE) return true;
  const bool starts_afresh = type == ETM4_PKT_I_OVERFLOW || type == ETM4_PKT_I_DISCARD ||
                             (type >= ETM4_PKT_I_NOTSYNC && type != ETE_PKT_I_TRANS_FAIL);
  return !std::exchange(address_is_due_, type == ETM4_PKT_I_EXCEPT) || is_etm4_address(type) ||
         starts_afresh;
}

// What waits for the next instructions is handed over in a time that grows with its square.
bool Etm4Screen::passes_backlog_rule(const ocsd_etmv4_i_pkt& packet) {
  const Etm4Type type = packet.type;
  if (is_etm4_atom(type) || is_source_address(type) || type == ETM4_PKT_I_EXCEPT) backlog_ = 0;
  const bool waits =
      type != ETM4_PKT_I_IGNORE && type != ETM4_PKT_I_TRACE_INFO && type < ETM4_PKT_I_ASYNC;
  if (waits || type == ETE_PKT_I_TRANS_FAIL) ++backlog_;
  return backlog_ * (depth_ + 1) <= max_etm4_backlog;
}

void Etm4Screen::check(ocsd_etmv4_i_pkt& packet) {
  // OpenCSD would commit later elements in place of those that came before the sync point.
  if (packet.type == ETM4_PKT_I_TRACE_INFO) packet.curr_spec_depth = 0;
  if (passes_depth_rule(packet) && passes_mispredict_rule(packet) && passes_address_rule(packet) &&
      passes_backlog_rule(packet)) {
    return;
  }
  packet.type = ETM4_PKT_I_BAD_SEQUENCE;
  *this = Etm4Screen(depth_);
}

}  // namespace hwtrace::flow
