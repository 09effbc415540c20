#pragma once

#include <map>

#include "base/number_map.h"
#include "flow/block_store.h"
#include "flow/node_index.h"
#include "x86/instruction_memo.h"

namespace hwtrace::flow {

// The x86 code of one address space in one mode, decoded into blocks on demand.
class CodeCache {
 public:
  // What all caches of a Decoder have in common.
  struct Shared {
    BlockStore& store;
    HopTable hops = {};
    CodeGraph graph = {};
    std::uint64_t moves = 0;     // how often a cache has gone past a change
    std::uint32_t versions = 0;  // so that no two caches ever have the same one
    std::map<Isa, x86::InstructionMemo> instructions = {};
  };

  CodeCache(const image::AddressSpace& space, Isa isa, Shared& shared)
      : space_(space),
        isa_(isa),
        shared_(shared),
        instructions_(shared.instructions.try_emplace(isa, isa).first->second),
        version_(++shared.versions),
        changes_(space.changes()) {}

  // Shows the code as it was at `time`, earlier or later than before.
  void move_to(Nanoseconds time);
  Nanoseconds next_change() const;
  // Changes whenever a block goes stale.
  std::uint32_t version() const { return version_; }

  std::size_t hop_count() const { return hop_count_; }

  // no_node if there is none; then why_no_block() says why.
  NodeId node_at(Address address);
  GapReason why_no_block(Address address) const;

  // These make references to nodes invalid. They read the code at the target only if it `runs_on`.
  // The way out of a block whose last instruction gives its own target, or is no branch.
  Exit exit(NodeId from, bool taken, bool runs_on);
  // The way out to a target that the trace gave, or left untold.
  Exit exit_to(NodeId from, Address target, bool runs_on);
  // The first `count` instructions of a block, fewer than all.
  HopId prefix(NodeId of, std::uint32_t count);

 private:
  using HopKey = std::pair<NodeId, Address>;

  image::AddressSpace::Hit find(Address address) const;
  Bytes code_at(Address address) const;
  x86::Instruction decode_across_mappings(Address address) const;

  NodeId decode_block(Address start);
  HopId new_hop(const Block& block, Address target, bool taken, const image::Mapping* mapping);
  Exit renewed(Exit exit, NodeId from, Address target, bool taken, bool runs_on);
  bool is_unchanged(const PtBlock& block) const;
  void drop_changed_blocks(const image::CodeChange& change);

  const image::AddressSpace& space_;
  Isa isa_;
  Shared& shared_;
  CodeGraph& graph_ = shared_.graph;
  x86::InstructionMemo& instructions_;
  std::uint32_t version_;
  std::span<const image::CodeChange> changes_;
  std::size_t changes_applied_ = 0;
  std::size_t hop_count_ = 0;
  mutable Address last_hit_start_ = 0;  // `last_hit_` holds from here to its end
  mutable image::AddressSpace::Hit last_hit_;
  NodeIndex nodes_{graph_};
  NumberMap<HopKey, Exit> told_exits_;
  NumberMap<HopKey, HopId> prefixes_;
};

}  // namespace hwtrace::flow
