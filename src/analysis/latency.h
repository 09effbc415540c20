#pragma once

#include <unordered_map>

#include "analysis/function_query.h"
#include "analysis/profile.h"
#include "analysis/stack.h"

// Here a call lasts until its return address is reached, so it includes what it tail-calls.
namespace hwtrace::analysis {

struct TimedCall {
  std::uint64_t serial = 0;
  const flow::Context* context = nullptr;
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  Cost cost;
};

// The first pass: how long each call of a function took. Without times, in instructions.
class LatencyMeter final : public StackListener {
 public:
  struct Bin {
    std::uint64_t amount = 0;
    std::uint64_t calls = 0;
    TimedCall example;
  };

  LatencyMeter(FunctionQuery& query, bool timed, std::size_t slowest_kept)
      : query_(query), timed_(timed), slowest_kept_(slowest_kept) {}

  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& stack, const Call& call, Ending ending) override;

  std::uint64_t amount_of(const Cost& cost) const { return timed_ ? cost.time : cost.instructions; }
  // By ascending amount.
  std::vector<Bin> bins() const;

  std::vector<TimedCall> slowest;  // the slowest first
  std::uint64_t total = 0;
  std::uint64_t incomplete = 0;  // calls that the trace does not hold from entry to return

 private:
  struct OpenCall {
    std::size_t depth = 0;
    std::uint64_t serial = 0;
    Progress start;
  };

  void add(const TimedCall& call);

  FunctionQuery& query_;
  bool timed_;
  std::size_t slowest_kept_;
  std::vector<std::vector<OpenCall>> open_;  // by Stack::id
  std::unordered_map<std::uint64_t, Bin> bins_;
};

// The second pass: what some of those calls called.
class CallDissector final : public StackListener {
 public:
  // A node's function is a Function::id, and its cost includes its callees. The root is the call.
  struct Dissection {
    TimedCall call;
    CallTree tree;
  };

  explicit CallDissector(std::span<const TimedCall> calls);

  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& stack, const Call& call, Ending ending) override;

  std::vector<Dissection> dissections;

 private:
  struct Watch {
    CallTree* tree = nullptr;
    std::uint32_t stack = 0;
    std::size_t depth = 0;
    std::vector<std::uint32_t> path;  // the nodes of the calls that are open inside it
  };

  std::multimap<std::uint64_t, CallTree*> wanted_;  // by serial
  std::vector<Watch> watches_;
};

}  // namespace hwtrace::analysis
