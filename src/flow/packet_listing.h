#pragma once

#include <string_view>

#include "flow/plan.h"
#include "flow/scene.h"
#include "hwtrace/event.h"

namespace hwtrace::flow {

struct ListedPacket {
  std::uint64_t offset = 0;
  std::string_view kind;
  std::string_view payload;         // printable
  Nanoseconds time = 0;             // after it; 0 if unknown
  GapReason gap = GapReason::none;  // if it is no packet, but damage or a loss
};

class PacketSink {
 public:
  virtual ~PacketSink() = default;
  virtual void on_packet(const ListedPacket& packet) = 0;
};

struct PacketListing {
  bool from_start = false;
  bool with_time = false;
};

void list_packets(const Scene& scene, const StreamPart& part, const PacketListing& listing,
                  PacketSink& sink);

}  // namespace hwtrace::flow
