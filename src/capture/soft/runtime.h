#pragma once

#include <atomic>

#include "capture/soft/layout.h"
#include "hwtrace/types.h"

// The labels of runtime.S.
extern "C" {
extern const std::uint8_t hwtrace_soft_runtime[], hwtrace_soft_runtime_end[];
extern const std::uint8_t hwtrace_soft_flush[], hwtrace_soft_site[], hwtrace_soft_stamp[];
extern const std::uint8_t hwtrace_soft_miss[], hwtrace_soft_enter[], hwtrace_soft_after_syscall[];
extern const std::uint8_t hwtrace_soft_unmatched[], hwtrace_soft_full_bits[];
extern const std::uint32_t hwtrace_soft_states[], hwtrace_soft_states_end[];
}

namespace hwtrace::capture::soft {

using Offset = std::uint32_t;  // in a code cache

inline constexpr Offset huge_page_size = 2 << 20;

// Tells a context from the program's own data. It changes with layout.h, Mark or Site, since a
// recorder may find what one of another release has left.
inline constexpr std::uint64_t context_magic = 0x0100'7466'6f73'7768;

inline Offset runtime_offset(const std::uint8_t* label) { return label - hwtrace_soft_runtime; }

// Which translation of the code a thread runs. Only the first records anything.
enum class Mode : std::uint8_t {
  traced,
  outside_filter,
  paused,  // before a start trigger, or after a stop
};

// Memory that both the recorder and the target have mapped.
struct SharedView {
  std::uint8_t* local = nullptr;
  Address remote = 0;
};

// A thread's context and ring. The target can write anything there, so nothing in it is trusted.
class Context {
 public:
  static constexpr std::size_t size = SOFT_RING_END;

  explicit Context(SharedView view) : view_(view) {}

  const SharedView& view() const { return view_; }
  std::atomic_ref<std::uint64_t> word(unsigned offset) const {
    return field<std::uint64_t>(offset);
  }
  std::atomic_ref<std::uint32_t> half(unsigned offset) const {
    return field<std::uint32_t>(offset);
  }

 private:
  template <typename T>
  std::atomic_ref<T> field(unsigned offset) const {
    return std::atomic_ref(*reinterpret_cast<T*>(view_.local + offset));
  }

  SharedView view_;
};

}  // namespace hwtrace::capture::soft
