#pragma once

#include "capture/ptrace/injector.h"
#include "capture/soft/runtime.h"

namespace hwtrace::capture::soft {

// Zeroed memory that the recorder can write and the target has mapped. The target's children do
// not inherit it, and its core dumps leave it out. In the recorder a private page follows it.
class SharedMemory {
 public:
  enum class Use : std::uint8_t { code, data };  // the target may run it, or write it

  // `pid` is the target's process. It gets the memory at `hint` if there is room. Throws.
  SharedMemory(Injector& target, pid_t pid, std::size_t size, Address hint, Use use);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  const SharedView& view() const { return view_; }
  // Maps it at the same address in another process, once, where children do inherit it.
  void bequeath(Injector& parent);

 private:
  std::int64_t share_segment(Injector& target, Address hint);
  std::int64_t attach_segment(Injector& target, Address address) const;
  std::int64_t share_file(Injector& target, pid_t pid, Address hint);

  std::size_t size_;
  Use use_;
  void* reserved_ = nullptr;
  int segment_ = -1;
  bool bequeathed_ = false;
  SharedView view_;
};

// The memory bears the id of the thread that made it, so that it can be found without that thread.
// Removes it from a target, in which no thread may be using it. Throws.
void remove_shared_memory(const Tracee& target, pid_t maker);
// Removes a segment that was half made.
void remove_unattached_memory(pid_t maker);

}  // namespace hwtrace::capture::soft
