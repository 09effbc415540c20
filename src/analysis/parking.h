#pragma once

#include <map>
#include <memory>

#include "analysis/stack.h"

namespace hwtrace::analysis {

// The stacks of coroutines that are not running. Any thread of a process can resume them.
class ParkedStacks {
 public:
  void park(std::unique_ptr<Stack> stack);
  std::unique_ptr<Stack> take(const Stack& stack);

  // Those whose top frame returns to `target`, the longest parked first. Of stacks that look
  // alike, only that one.
  std::vector<Stack*> returning_to(const flow::Context& context, Address target) const;

  // Leaves the calls of all but the `kept` most recently parked.
  void drop_oldest(std::size_t kept);

 private:
  struct Key {
    std::int32_t machine = 0;
    std::int32_t pid = 0;
    Address return_address = 0;
    std::uint64_t shape = 0;
    std::uint64_t order = 0;

    auto operator<=>(const Key&) const = default;
  };

  static Key key_of(const Stack& stack);

  std::map<Key, std::unique_ptr<Stack>> stacks_;
  std::uint64_t parkings_ = 0;
};

// A stack that may be the one that a switch resumed, with `depth` frames left after it.
struct Candidate {
  Stack* stack = nullptr;
  std::size_t depth = 0;
};

// A trace has no stack pointers, so only the returns that follow a switch tell which stack it went
// to. Strikes out the candidates that its steps contradict. Returns false if the steps
// ran out while more of them could still tell.
bool narrow_down(std::vector<Candidate>& candidates, Steps ahead,
                 const std::function<bool(const flow::Context&)>& is_same_thread);

}  // namespace hwtrace::analysis
