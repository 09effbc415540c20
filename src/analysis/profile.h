#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/number_map.h"
#include "hwtrace/types.h"

namespace hwtrace::analysis {

struct Cost {
  Nanoseconds time = 0;
  std::uint64_t instructions = 0;

  // They wrap, so a cost may be negative on its way.
  Cost& operator+=(const Cost& more) {
    return *this = {time + more.time, instructions + more.instructions};
  }
  Cost& operator-=(const Cost& less) {
    return *this = {time - less.time, instructions - less.instructions};
  }
};

// Each distinct stack once. Node 0 is the root, and a parent comes before its children.
class CallTree {
 public:
  struct Node {
    std::uint32_t parent = 0;
    std::uint32_t function = 0;
    std::uint64_t calls = 0;
    Cost self;
    std::uint32_t follower = 0;  // a guess, for whoever builds the tree, at what is entered next
  };

  // Made if it is new.
  std::uint32_t child(std::uint32_t parent, std::uint32_t function) {
    const std::uint32_t known = find(parent, function);
    return known != 0 ? known : add(parent, function);
  }
  // 0 if there is none.
  std::uint32_t find(std::uint32_t parent, std::uint32_t function) const {
    const std::uint32_t hash = hash_of(parent, function);
    const std::size_t mask = index_.size() - 1;
    for (std::size_t place = hash; index_[place & mask] != 0; ++place) {
      const std::uint32_t node = index_[place & mask] ^ (hash & ~mask);
      if (node <= mask && nodes[node].parent == parent && nodes[node].function == function)
        return node;
    }
    return 0;
  }

  // With the costs of all that lies below each node.
  std::vector<Cost> totals() const;

  // Depth first, below the root, siblings by ascending `ranks[function]`. Those of one rank are
  // visited together, as if they were one node. Below nodes for which `enter` returns false nothing
  // is visited, and `leave` is not called for them.
  void walk(std::span<const std::uint32_t> ranks,
            const std::function<bool(std::span<const std::uint32_t> nodes)>& enter,
            const std::function<void(std::uint32_t first_node)>& leave) const;

  LargeVector<Node> nodes = {Node()};

 private:
  static std::uint32_t hash_of(std::uint32_t parent, std::uint32_t function) {
    return NumberHash()(std::uint64_t{function} << 24 ^ parent);
  }
  std::uint32_t add(std::uint32_t parent, std::uint32_t function);
  void add_to_index(std::uint32_t node);

  // A sixth of the size of a general map, since the nodes hold the keys. It is at most half full.
  // An entry is a node's number, with the top of its hash in the bits that numbers leave free.
  LargeVector<std::uint32_t> index_ = LargeVector<std::uint32_t>(2);
};

// What stacks cost. It holds only names and numbers, so that runs add up.
struct Profile {
  struct Function {
    std::string name;
    std::string module;
    Address start = no_address;

    auto operator<=>(const Function&) const = default;
  };
  struct Totals {
    std::uint64_t calls = 0;
    Cost self;
    Cost total;  // a recursive call counts once
  };
  // Of one virtual CPU.
  struct GuestRuns {
    std::uint64_t exits = 0;
    Nanoseconds in_guest = 0;
    Nanoseconds in_host = 0;  // between an exit and the next entry

    GuestRuns& operator+=(const GuestRuns& more) {
      return *this = {exits + more.exits, in_guest + more.in_guest, in_host + more.in_host};
    }
  };

  std::uint32_t number_of(const Function& function);
  void add(const Profile& more);

  // Each function's place in the order by name.
  std::vector<std::uint32_t> ranks() const;
  // The same, but functions of one name share a place.
  std::vector<std::uint32_t> name_ranks() const;
  std::vector<Totals> function_totals() const;
  std::vector<std::pair<std::string, Cost>> busiest_threads(std::size_t most) const;

  std::vector<Function> functions;
  CallTree tree;
  std::map<std::string, Cost> threads;      // by printable title
  std::map<std::string, GuestRuns> guests;  // the same
  bool timed = false;

 private:
  std::map<Function, std::uint32_t> numbers_;
};

}  // namespace hwtrace::analysis
