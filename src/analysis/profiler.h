#pragma once

#include "analysis/profile.h"
#include "analysis/stack.h"

namespace hwtrace::analysis {

inline Cost active_cost(const Stack& stack, const Call& call) {
  return {stack.progress.active - call.start.active,
          stack.progress.instructions - call.start.instructions};
}

// Of a function's whole calls, up to their return or tail call. Without times, in instructions.
struct CallLengths {
  std::vector<std::uint64_t> by_bits;  // how many had a length of so many bits
  std::uint64_t longest = 0;
};

// Sums the cost of each stack.
class Profiler final : public StackListener {
 public:
  // Past this many stacks, new ones are cut to "[more];function", to bound memory.
  static constexpr std::size_t most_stacks = 2'000'000;

  struct Options {
    bool timed = false;
    bool per_thread = false;  // each thread's name is the root of its stacks
    bool with_lengths = false;
  };

  explicit Profiler(const Options& options);

  void on_forest(Stack& stack, const Forest& forest) override;
  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& stack, const Call& call, Ending ending) override;
  void on_absence(const Stack& stack, Absence kind, Nanoseconds from, Nanoseconds to) override;

  // Call each once, after the pass. Lengths are by the profile's function.
  std::vector<CallLengths> take_lengths();
  Profile take_profile(std::vector<std::string>& notes);

 private:
  struct ThreadTally {
    const flow::Context* context = nullptr;
    const flow::Context* guest = nullptr;
    Cost cost;
    Profile::GuestRuns runs;
    Nanoseconds last_exit = 0;
  };

  std::uint32_t add_function(const Function& function);
  std::uint32_t number_of(const Function& function);
  std::uint32_t thread_node(const Thread& thread);
  std::uint32_t new_node(std::uint32_t parent, std::uint32_t function);
  std::uint32_t node_of(std::uint32_t parent, const Function& function, std::uint32_t previous);
  void add_length(const Stack& stack, const Call& call);
  ThreadTally& tally_of(const Thread& thread);

  Profile profile_;
  Options options_;
  std::vector<CallLengths> lengths_;
  std::vector<std::uint32_t> numbers_;  // by Function::id: 1 + its number in the profile
  std::vector<ThreadTally> threads_;    // by Thread::id
  std::uint32_t last_node_ = 0;         // that was entered
  std::uint32_t more_ = 0;              // the node of "[more]", if there is one
};

}  // namespace hwtrace::analysis
