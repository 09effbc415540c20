#include "flow/etm4_screen.h"

#include <algorithm>
#include <utility>

namespace hwtrace::flow {
namespace {

bool is_etm4_address(ocsd_etmv4_i_pkt_type type) {
  return type >= ETM4_PKT_I_ADDR_CTXT_L_32IS0 && type <= ETM4_PKT_I_ADDR_L_64IS1 &&
         type != ETE_PKT_I_TS_MARKER;
}

bool is_etm4_atom(ocsd_etmv4_i_pkt_type type) { return type >= ETM4_PKT_I_ATOM_F6 && type <= 0xff; }

}  // namespace

// A mispredict drops the addresses after the last atom. OpenCSD erases them under its iterator,
// which is harmless only for the newest element, with an older one left.
bool Etm4Screen::passes_mispredict_rule(const ocsd_etmv4_i_pkt& packet) {
  const ocsd_etmv4_i_pkt_type type = packet.type;
  const bool cancels = type == ETM4_PKT_I_CANCEL_F1 || type == ETM4_PKT_I_CANCEL_F1_MISPRED ||
                       type == ETM4_PKT_I_CANCEL_F2 || type == ETM4_PKT_I_CANCEL_F3;
  const bool mispredicts =
      type == ETM4_PKT_I_MISPREDICT || (cancels && type != ETM4_PKT_I_CANCEL_F1);
  if ((cancels || mispredicts || type == ETM4_PKT_I_COMMIT) && !speculates_) return false;
  const bool drops_one = std::exchange(after_lone_address_, is_etm4_address(type) && after_atom_);
  after_atom_ = is_etm4_atom(type);
  if (is_etm4_address(type)) atoms_ = 0;
  if (after_atom_ || (mispredicts && type != ETM4_PKT_I_CANCEL_F1_MISPRED))
    atoms_ += packet.atom.num;
  if (cancels) atoms_ -= std::min<std::uint64_t>(atoms_, packet.cancel_elements);
  return !mispredicts || atoms_ != 0 || (drops_one && !cancels);
}

// OpenCSD takes the address after an exception or a Q element without looking whether it is there.
bool Etm4Screen::passes_address_rule(const ocsd_etmv4_i_pkt& packet) {
  const ocsd_etmv4_i_pkt_type type = packet.type;
  if (type == ETM4_PKT_I_CTXT || type == ETM4_PKT_I_IGNORE) return true;
  const bool calls_for_one =
      type == ETM4_PKT_I_EXCEPT || (type == ETM4_PKT_I_Q && packet.Q_pkt.addr_present == 0);
  const bool starts_afresh =
      type == ETM4_PKT_I_OVERFLOW || type == ETM4_PKT_I_DISCARD || type >= ETM4_PKT_I_NOTSYNC;
  return !std::exchange(address_is_due_, calls_for_one) || is_etm4_address(type) || starts_afresh;
}

void Etm4Screen::check(ocsd_etmv4_i_pkt& packet) {
  const bool is_in_order = passes_address_rule(packet);
  if (passes_mispredict_rule(packet) && is_in_order) return;
  packet.type = ETM4_PKT_I_BAD_SEQUENCE;
  *this = Etm4Screen(speculates_);
}

}  // namespace hwtrace::flow
