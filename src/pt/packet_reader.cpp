#include "pt/packet_reader.h"

#include "pt/sync.h"

namespace hwtrace::pt {
namespace {

bool may_occur_in_block(PacketKind kind) {
  using enum PacketKind;
  return carries_time(kind) || kind == bip || kind == pad || kind == fup || kind == mnt ||
         kind == exstop || kind == pwre || kind == pwrx;
}

}  // namespace

Packet PacketParser::parse(Bytes bytes) {
  Packet packet = parse_packet(bytes, block_item_size_);
  if (packet.kind == PacketKind::bbp) {
    block_item_size_ = packet.extra;
  } else if (in_block() && !may_occur_in_block(packet.kind)) {
    reset();
  }
  if (errata_.skd007 && packet.kind == PacketKind::cyc && packet.size == 2 && bytes.size() > 2 &&
      bytes[1] == 0x02 && bytes[2] == 0xf3) {
    return {PacketKind::ovf, 3};
  }
  if (errata_.skz84 && packet.kind == PacketKind::invalid && bytes.size() >= 8 &&
      bytes[0] == 0x02 && bytes[1] == 0x73) {
    return {PacketKind::corrupt_tma, 8};
  }
  return packet;
}

Packet PacketReader::next() {
  if (ahead_.size() < max_packet_size) ahead_ = trace_.contiguous_at(offset_);
  std::array<std::uint8_t, max_packet_size> joined{};
  const Packet packet = parser_.parse(ahead_.size() >= max_packet_size
                                          ? ahead_
                                          : Bytes(joined).first(trace_.copy(offset_, joined)));
  if (packet.size == 0) {
    offset_ = find_psb_after_damage(trace_, offset_, floor_);
    floor_ = offset_ + 1;
    ahead_ = {};
  } else {
    if (packet.kind == PacketKind::psb) floor_ = offset_ + 1;
    offset_ += packet.size;
    ahead_ = ahead_.subspan(std::min<std::size_t>(packet.size, ahead_.size()));
  }
  return packet;
}

}  // namespace hwtrace::pt
