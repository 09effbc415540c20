#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "hwtrace/event.h"
#include "hwtrace/trace.h"

namespace hwtrace {

// Unknown numbers are -1.
struct ThreadIdentity {
  std::int32_t machine = 0;  // 0: the host
  std::int32_t vcpu = -1;
  std::int32_t cpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::string_view comm;
};

// Instructions that ran one after the other. Only the last can be a branch. An interrupt can cut
// a block short, so blocks can overlap.
struct HWTRACE_API ExecutedBlock {
  // These stay valid for as long as the Trace or BufferDecoder lives. Empty if unknown.
  std::string_view symbol() const;
  std::string_view module() const;

  Address start = 0;
  Address last = 0;             // the address of the last instruction
  Address end = 0;              // the address after it
  Address target = no_address;  // where control went next
  Nanoseconds time = 0;
  std::span<const std::uint8_t> instruction_sizes;
  BranchKind kind = BranchKind::none;
  bool taken = false;
  const void* place = nullptr;  // for symbol() and module()
};

// Gets the flow in order, on the caller's thread. To stop early, throw.
class HWTRACE_API FlowVisitor {
 public:
  virtual ~FlowVisitor() = default;

  virtual void on_thread(const ThreadIdentity& /*thread*/) {}
  virtual void on_block(const ExecutedBlock& /*block*/) {}
  virtual void on_event(const Event& /*event*/) {}
};

// A branch and the instruction that ran next, at their run-time addresses.
struct EdgeCount {
  Address from = 0;
  Address to = 0;
  std::uint64_t count = 0;
};

// All selected threads, merged in time order.
HWTRACE_API void visit_flow(const Trace& trace, const DecodeOptions& options, FlowVisitor& visitor);

// By ascending `from`, then `to`.
HWTRACE_API std::vector<EdgeCount> count_edges(const Trace& trace,
                                               const DecodeOptions& options = {});

// Decodes raw Intel PT buffers of one program, one after the other, as a fuzzer does. It remembers
// what it has decoded, so later buffers go faster; results never depend on earlier ones. The code
// must not change. For one thread at a time.
class HWTRACE_API BufferDecoder {
 public:
  explicit BufferDecoder(const OpenOptions& options);
  // Takes the code and the unit's settings from the first stream of a recording.
  explicit BufferDecoder(const Trace& trace);
  BufferDecoder(BufferDecoder&&) noexcept;
  BufferDecoder& operator=(BufferDecoder&&) noexcept;
  ~BufferDecoder();

  void visit(Bytes trace, FlowVisitor& visitor);
  // Each edge once, in no order. Valid until the next call.
  std::span<const EdgeCount> count_edges(Bytes trace);
  // Adds each edge's count to one byte of `map`, up to 255. The byte does not depend on where a
  // module was loaded.
  void fill_afl_map(Bytes trace, std::span<std::uint8_t> map);

  // Of the last count_edges() or fill_afl_map(): the number of gaps, and the first.
  std::uint64_t gap_count() const;
  const Event& first_gap() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hwtrace
