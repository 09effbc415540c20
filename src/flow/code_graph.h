#pragma once

#include <array>

#include "flow/hop_table.h"

namespace hwtrace::flow {

// The number of a block in a CodeGraph.
using NodeId = std::uint32_t;
inline constexpr NodeId no_node = 0;

struct PtBlock : Block {
  Address target = no_address;  // of a direct branch
  bool writes_cr3 = false;      // the last instruction, which PIP binds to
  bool is_ptwrite = false;      // the last instruction, which PTW binds to
};

// A way out of a block. Unless it is open, the CodeCache must be asked for it.
struct Exit {
  HopId hop;
  NodeId next;
};
inline constexpr Exit no_exit = {no_hop, no_node};

// A Decoder's x86 blocks, of all address spaces, and the ways between them. What a walk through
// known code reads lies in small arrays of its own, so that a large program fits the CPU's caches.
class CodeGraph {
 public:
  // Of a branch with no target of its own, the first way out that the trace told.
  struct Told {
    Exit exit;
    Address target;
  };
  union Exits {
    std::array<Exit, 2> fixed;  // not taken, and taken
    Told told;
  };

  struct Extent {
    Address end() const { return start + size; }

    Address start = no_address;
    std::uint16_t size = 0;
    std::uint16_t variety = 0;   // how much memo the runs from it have used
    NodeId neighbour = no_node;  // the next in its slot of a NodeIndex
  };

  // Of a call, the latest return to it.
  struct Return {
    NodeId from = no_node;
    Exit exit = no_exit;
  };

  static bool has_told_exit(BranchKind kind) {
    return kind == BranchKind::ret || kind == BranchKind::indirect_call ||
           kind == BranchKind::indirect_jump;
  }

  // Makes all references into the graph invalid.
  NodeId add(const PtBlock& block) {
    const NodeId node = size_++;
    if (node >= blocks_.size()) grow();
    Exits& exits = exits_[node];
    if (has_told_exit(block.kind)) {
      exits.told = {no_exit, no_address};
    } else {
      exits.fixed = {no_exit, no_exit};
    }
    // A call to the next instruction only reads the IP, and the CPU leaves it off its return stack.
    const bool reads_ip = block.kind == BranchKind::call && block.target == block.end;
    kinds_[node] = reads_ip ? BranchKind::jump : block.kind;
    extents_[node] = {block.start, static_cast<std::uint16_t>(block.end - block.start)};
    blocks_[node] = &block;
    return node;
  }
  // For a block whose code has changed. It closes the exits that lead there.
  void drop(NodeId node) { kinds_[node] = dropped; }

  Exits& exits(NodeId node) { return exits_[node]; }
  bool is_live(NodeId node) const { return kinds_[node] != dropped; }
  bool is_open(Exit exit) const { return is_live(exit.next); }
  BranchKind kind(NodeId node) const { return kinds_[node]; }
  Extent& extent(NodeId node) { return extents_[node]; }
  Return& return_to(NodeId call) { return returns_[call]; }
  const PtBlock& block(NodeId node) const { return *blocks_[node]; }

 private:
  static constexpr auto dropped = static_cast<BranchKind>(0xff);

  [[gnu::noinline]] void grow() {
    resize_ahead(size_, exits_, kinds_, extents_, returns_, blocks_);
  }

  NodeId size_ = 1;
  // Each begins with an entry for no_node.
  LargeVector<Exits> exits_ = {Exits()};
  LargeVector<BranchKind> kinds_ = {dropped};
  LargeVector<Extent> extents_ = {Extent()};
  LargeVector<Return> returns_ = {Return()};
  LargeVector<const PtBlock*> blocks_ = {nullptr};
};

}  // namespace hwtrace::flow
