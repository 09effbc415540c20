#pragma once

#include <array>
#include <map>
#include <vector>

#include "base/number_map.h"
#include "flow/block_store.h"
#include "flow/hop_table.h"
#include "x86/instruction_memo.h"

namespace hwtrace::flow {

struct PtBlock : Block {
  Address target = no_address;  // of a direct branch
  // Not taken and taken; or, of a branch with no target of its own, the first two that were told.
  std::array<PtHop*, 2> exits = {};
  bool writes_cr3 = false;    // the last instruction, which PIP binds to
  bool is_ptwrite = false;    // the last instruction, which PTW binds to
  bool stale = false;         // its code has changed
  std::uint16_t variety = 0;  // how much memo its runs have used
};

inline PtBlock* PtHop::live_next() const {
  return next != nullptr && !next->stale ? next : nullptr;
}

// The x86 code of one address space in one mode, decoded into blocks on demand.
class CodeCache {
 public:
  // What all caches of a Decoder have in common.
  struct Shared {
    BlockStore& store;
    HopTable hops = {};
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

  // Null if there is none; then why_no_block() says why.
  PtBlock* block_at(Address address);
  GapReason why_no_block(Address address) const;

  // The way out of a block whose last instruction gives its own target, or is no branch.
  PtHop* exit(PtBlock& block, bool taken) {
    return fresh(block.exits[taken], block, taken ? block.target : block.end, taken);
  }
  // The way out to a target that the trace gave, or left untold.
  PtHop* exit_to(PtBlock& block, Address target);
  // The first `count` instructions of a block, fewer than all.
  PtHop* prefix(const PtBlock& block, std::uint32_t count);

 private:
  using HopKey = std::pair<const Block*, Address>;

  image::AddressSpace::Hit find(Address address) const;
  Bytes code_at(Address address) const;
  x86::Instruction decode_across_mappings(Address address) const;

  PtBlock* decode_block(Address start);
  PtHop* fresh(PtHop*& hop, const PtBlock& block, Address target, bool taken) {
    return hop != nullptr && hop->live_next() != nullptr ? hop : refresh(hop, block, target, taken);
  }
  PtHop* new_hop(const Block& block, Address target, bool taken, const image::Mapping* mapping);
  PtHop* refresh(PtHop*& hop, const PtBlock& block, Address target, bool taken);
  bool is_unchanged(const PtBlock& block) const;
  void drop_changed_blocks(const image::CodeChange& change);

  const image::AddressSpace& space_;
  Isa isa_;
  Shared& shared_;
  x86::InstructionMemo& instructions_;
  std::uint32_t version_;
  std::span<const image::CodeChange> changes_;
  std::size_t changes_applied_ = 0;
  std::size_t hop_count_ = 0;
  mutable Address last_hit_start_ = 0;  // `last_hit_` holds from here to its end
  mutable image::AddressSpace::Hit last_hit_;
  NumberMap<Address, PtBlock*> blocks_;
  std::map<Address, std::vector<PtBlock*>> blocks_by_page_;  // only if the code ever changes
  NumberMap<HopKey, PtHop*> told_exits_;
  NumberMap<HopKey, PtHop*> prefixes_;
};

}  // namespace hwtrace::flow
