#pragma once

#include <map>

#include "base/number_map.h"
#include "flow/code_graph.h"

namespace hwtrace::flow {

// Finds the blocks of one address space by their start. Unlike in a hash table, blocks that lie
// together share a cache line here, and new code is mostly found next to the code before it.
class NodeIndex {
 public:
  explicit NodeIndex(CodeGraph& graph) : graph_(graph) {}

  bool empty() const { return pages_.empty(); }
  // no_node if there is none.
  NodeId find(Address start) const {
    const auto page = by_number_.find(start / page_size);
    if (page == by_number_.end()) return no_node;
    NodeId node = (*page->second)[slot_of(start)];
    while (node != no_node && graph_.extent(node).start != start)
      node = graph_.extent(node).neighbour;
    return node;
  }

  void add(NodeId node) {
    CodeGraph::Extent& extent = graph_.extent(node);
    Page*& page = by_number_[extent.start / page_size];
    if (page == nullptr) page = &pages_[extent.start / page_size];
    extent.neighbour = std::exchange((*page)[slot_of(extent.start)], node);
  }

  // Offers `picks` at least the blocks that start from `first` to `last`, and removes those that it
  // picks. Returns whether there were any.
  template <typename Picks>
  bool remove_if(Address first, Address last, Picks picks) {
    bool has_removed = false;
    for (auto page = pages_.lower_bound(first / page_size);
         page != pages_.end() && page->first <= last / page_size; ++page) {
      for (NodeId& slot : page->second) {
        for (NodeId* link = &slot; *link != no_node;) {
          NodeId& neighbour = graph_.extent(*link).neighbour;
          if (picks(*link)) {
            *link = neighbour;
            has_removed = true;
          } else {
            link = &neighbour;
          }
        }
      }
    }
    return has_removed;
  }

 private:
  static constexpr Address page_size = 4096;
  static constexpr Address slot_size = 16;
  using Page = std::array<NodeId, page_size / slot_size>;

  static std::size_t slot_of(Address start) { return start % page_size / slot_size; }

  CodeGraph& graph_;
  std::map<Address, Page> pages_;
  NumberMap<Address, Page*> by_number_;
};

}  // namespace hwtrace::flow
