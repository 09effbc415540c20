#include "pt/lookahead.h"

#include "pt/packet_reader.h"
#include "pt/sync.h"

namespace hwtrace::pt {

bool enable_comes_next(const Rope& trace, std::uint64_t offset) {
  for (PacketReader reader(trace, offset); !reader.at_end();) {
    const PacketKind kind = reader.next().kind;
    if (!is_status(kind)) return kind == PacketKind::tip_pge;
  }
  return false;
}

bool tracing_is_off_after(const Rope& trace, std::uint64_t offset) {
  using enum PacketKind;
  for (PacketReader reader(trace, offset); !reader.at_end();) {
    const std::uint64_t at = reader.offset();
    const PacketKind kind = reader.next().kind;
    if (kind == psb) return !read_psb_header(trace, at).has_fup;
    if (kind == tip_pge || kind == stop) return true;
    if (kind == tnt8 || kind == tnt64 || kind == tip || kind == tip_pgd || kind == ovf ||
        kind == invalid)
      break;
  }
  return false;
}

}  // namespace hwtrace::pt
