#pragma once

#include <map>
#include <memory>

#include "analysis/stack.h"

namespace hwtrace::analysis {

// The stacks of coroutines that are not running. Any thread of a process can resume them.
class ParkedStacks {
 public:
  struct Ticket {
    std::int32_t machine = 0;
    std::int32_t pid = 0;
    Address return_address = 0;
    std::uint64_t shape = 0;
    std::uint64_t order = 0;

    auto operator<=>(const Ticket&) const = default;
  };
  // A stack that a switch may have resumed. The running one has no ticket.
  struct Candidate {
    Stack* stack = nullptr;
    std::optional<Ticket> ticket;
  };

  Ticket park(std::unique_ptr<Stack> stack);
  // Null if it has been taken or dropped.
  std::unique_ptr<Stack> take(const Ticket& ticket);

  // Those whose top frame returns to `target`, the longest parked first. Of stacks that look
  // alike, only that one.
  std::vector<Candidate> returning_to(const flow::Context& context, Address target) const;

  // Leaves the calls of all but the `kept` most recently parked.
  void drop_oldest(std::size_t kept);
  void keep_sites(SiteKeeper& keeper);

 private:
  std::map<Ticket, std::unique_ptr<Stack>> stacks_;
  std::uint64_t parkings_ = 0;
};

using IsSameThread = std::function<bool(const flow::Context&)>;

// A trace has no stack pointers, so only the returns that follow a switch tell which stack it went
// to. Strikes out the candidates that they contradict. Returns false if the steps ran out while
// more of them could still tell.
bool narrow_down(std::vector<ParkedStacks::Candidate>& candidates, Steps ahead,
                 const IsSameThread& is_same_thread);

}  // namespace hwtrace::analysis
