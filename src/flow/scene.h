#pragma once

#include <memory>

#include "flow/sink.h"
#include "hwtrace/read_options.h"
#include "recording/recording.h"

namespace hwtrace::flow {

// What the trace itself says about who runs.
struct CpuState {
  bool in_guest = false;
  Address cr3 = no_address;
  Address vmcs = no_address;
  std::int32_t tid = -1;  // CoreSight's context id
  std::int32_t cpu = -1;  // CoreSight, where one buffer serves several
};

struct Stint {
  const Context* context = nullptr;  // never null
  Nanoseconds until = end_of_time;   // ask again from this time on
};

struct ThreadName {
  std::int32_t machine = 0;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::string_view comm;  // its last
};

// A recording with its sideband worked out: who ran where and when, and with what code.
// Safe to read from several threads, so any part of any stream can be decoded on its own.
class Scene {
 public:
  Scene(recording::Recording recording, const CodeOptions& code);
  ~Scene();

  const recording::Recording& recording() const;

  // Who ran on a stream at `time`. For a stream that is not timed, `time` is end_of_time.
  Stint locate(std::size_t stream, Nanoseconds time, const CpuState& cpu) const;

  // The host's value of a TSC packet that was written while `cpu.in_guest`.
  Ticks host_ticks(std::size_t stream, Nanoseconds time, Ticks guest) const;

  // The address of the kernel's __switch_to, where threads really change; else no_address.
  Address switch_address() const;

  // Every context that locate() can give for a stream, so that it can be skipped unread.
  // Empty for CoreSight, whose trace names its own threads.
  std::span<const Context* const> contexts_of(std::size_t stream) const;

  // Whether it is of the qemu source. contexts_of() then lists each thread once, though locate()
  // gives it another context in each address space.
  bool is_emulated() const;

  // All that are mapped anywhere, whether they ran or not.
  std::vector<const image::Module*> modules() const;

  // All that the sideband names, by machine, pid and tid.
  std::vector<ThreadName> threads() const;
  std::vector<recording::VirtualCpu> virtual_cpus() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hwtrace::flow
