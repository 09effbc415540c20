#pragma once

#include <tsl/robin_map.h>

#include <memory>

#include "flow/block_store.h"
#include "flow/packet_listing.h"
#include "flow/scene.h"
#include "flow/stream_decoder.h"

// Arm CoreSight, through OpenCSD.
namespace hwtrace::flow {

std::uint8_t arm_instruction_size(Bytes code, Isa isa);

// The blocks and hops of Arm code that one Decoder has met.
class ArmCode {
 public:
  explicit ArmCode(BlockStore& store) : store_(store) {}

  // The instructions from `start` up to `end`, which begin in `mapping`.
  const Block* block(const image::Mapping& mapping, Address start, Address end, Isa isa,
                     BranchKind kind);
  const Hop* hop(const Block* block, Address target, bool taken);

 private:
  using Key = std::array<std::uint64_t, 4>;
  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };

  BlockStore& store_;
  tsl::robin_map<Key, const Block*, KeyHash> blocks_;
  tsl::robin_map<Key, const Hop*, KeyHash> hops_;
};

std::unique_ptr<StreamDecoder> make_coresight_decoder(const Scene& scene, std::size_t stream,
                                                      ArmCode& code, Sink& sink);

// Kinds have OpenCSD's names, and each payload begins with its unit's trace id.
void list_coresight_packets(const recording::Stream& stream, PacketSink& sink);

}  // namespace hwtrace::flow
