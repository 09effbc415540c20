#pragma once

#include "base/rope.h"
#include "pt/errata.h"
#include "pt/packet.h"

namespace hwtrace::pt {

// Parses consecutive packets, whose form can depend on earlier ones and on the CPU.
class PacketParser {
 public:
  explicit PacketParser(Errata errata = {}) : errata_(errata) {}

  Packet parse(Bytes bytes);
  bool in_block() const { return block_item_size_ != 0; }
  void reset() { block_item_size_ = 0; }

 private:
  Errata errata_;
  unsigned block_item_size_ = 0;
};

// Reads a trace packet by packet. For listing and looking ahead; the Lexer is the fast way.
class PacketReader {
 public:
  PacketReader(const Rope& trace, std::uint64_t offset, Errata errata = {})
      : trace_(trace), offset_(offset), floor_(offset + 1), parser_(errata) {}

  // Of the packet that next() gives next.
  std::uint64_t offset() const { return offset_; }
  bool at_end() const { return offset_ >= trace_.size(); }

  // After an `invalid` or `truncated` packet, goes on at the next PSB.
  Packet next();

 private:
  const Rope& trace_;
  std::uint64_t offset_;
  std::uint64_t floor_;  // after the last PSB
  Bytes ahead_;
  PacketParser parser_;
};

}  // namespace hwtrace::pt
