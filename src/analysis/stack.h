#pragma once

#include <map>
#include <utility>
#include <vector>

#include "analysis/site_store.h"
#include "analysis/step.h"

namespace hwtrace::analysis {

// How far a stack has come.
struct Progress {
  Nanoseconds now = 0;      // on the recording's clock
  Nanoseconds elapsed = 0;  // without waits for the recorder
  Nanoseconds active = 0;   // also without the time for which another stack had the thread
  std::uint64_t instructions = 0;
};

inline constexpr std::uint64_t first_root_serial = std::uint64_t{1} << 63;

// A frame as the user sees it.
struct Call {
  const Function* function = nullptr;
  const Site* caller = nullptr;
  Progress start;
  // The same in each pass. It counts up from 0, but for roots that were returned into.
  std::uint64_t serial = 0;
  std::uint32_t mark = 0;  // for the listener
  std::uint8_t flags = 0;
};

enum class Absence : std::uint8_t {
  system_call,  // the kernel was not traced
  interruption,
  untraced_code,
  recorder,
  guest,  // from a VM entry to the next exit
};

class Stack;

struct Thread {
  std::uint32_t id = 0;  // from 0, in order of appearance
  const flow::Context* context = nullptr;
  const flow::Context* guest = nullptr;  // the latest that it was seen to enter
  Nanoseconds owed = 0;                  // to the recorder, and not yet taken off a clock
  Nanoseconds waited = 0;                // for the recorder, in all
};

// Hears of each change to each stack, in order. A call is on top of its stack in both hooks.
class StackListener {
 public:
  virtual ~StackListener() = default;

  // A stretch is what a stack does between two losses of its frames. Its roots come next.
  virtual void on_stretch(const Stack& /*stack*/) {}
  virtual void on_enter(const Stack& stack, Call& call) = 0;
  virtual void on_leave(const Stack& stack, const Call& call, Ending ending) = 0;
  // The stack's thread ran nothing that was traced, from `from` up to `to`.
  virtual void on_absence(const Stack& /*stack*/, Absence /*kind*/, Nanoseconds /*from*/,
                          Nanoseconds /*to*/) {}
  // Before the stack's calls are left. With no reason, no flow is missing but a return fit no
  // frame.
  virtual void on_gap(const Stack& /*stack*/, const Event& /*gap*/) {}
  // The last that is seen of a thread, before its calls are left.
  virtual void on_thread_end(const Stack& /*stack*/) {}

  // The sites of past calls are about to go.
  virtual void keep_sites(SiteKeeper& /*keeper*/) {}

  // It starts now, on top of `stack`. By default the hooks above hear of each of its calls.
  virtual void on_forest(Stack& stack, const Forest& forest);
};

// A trace that starts in mid-stack shows its outer frames only as it returns into them. One pass
// notes them here, by the number of the stretch, so that the next can put them in from the start.
using Roots = std::map<std::uint64_t, std::vector<const Function*>>;

// Where the roots that a stack has yet to grow belong.
struct Footing {
  static constexpr std::uint64_t no_stretch = ~std::uint64_t{0};

  std::uint64_t stretch = no_stretch;
  std::uint32_t roots = 0;  // how many the stretch has grown so far
  std::uint32_t depth = 0;  // of the outermost
};

// What all stacks of one pass share.
struct StackWorld {
  StackListener& listener;
  FunctionTable& functions;
  const Roots& foreseen;
  Roots grown;
  std::uint64_t calls = 0;
  std::uint64_t stretches = 0;
  std::uint32_t stacks = 0;
};

// Why the flow of a stack broke off, and what was under way.
struct Pause {
  Address resume = no_address;
  Address handler = no_address;  // where the trace said that an interrupt went
  const Site* call = nullptr;    // the instruction that left, if one did
  bool enters_kernel = false;    // whatever comes next handles the system call
  bool enters_guest = false;
  bool is_untraced = false;
  Nanoseconds since = 0;
  Transfer transfer;
};

// A frame as the machine has it.
struct Frame {
  Address return_address = no_address;
  const Function* body = nullptr;  // whose code runs: a cold part, say
  std::uint32_t call = 0;          // the index of its Call
  StackLoad stack_load = StackLoad::none;
  bool interrupts = false;  // it has an entry in `pauses`
  const Site* entered_from = nullptr;
  const Site* binding = nullptr;  // the PLT entry that it resolves
};

// The frames of one thread or coroutine. The rules that move them are StackTracker's.
class Stack {
 public:
  // More frames than a stack of 16 MiB can hold.
  static constexpr std::size_t max_depth = 1 << 20;

  Stack(StackWorld& world, Thread& owner, Nanoseconds now)
      : id(world.stacks++), thread(&owner), progress{now}, world_(world) {}

  void advance(Nanoseconds time, std::uint64_t instructions) {
    progress.instructions += instructions;
    if (time > progress.now) pass_time(time);
  }

  // It runs again at `time`, after other stacks did.
  void wake(Thread& runner, Nanoseconds time);

  void push(const Function& function, const Site& to, const Site* caller, Address return_address,
            std::uint8_t flags);
  void pop(Ending ending);
  // Pushes the first frame. If it is `returned_into`, it was there below the ones before it.
  void push_root(const Function& function, const Site& to, bool returned_into);
  void push_interruption(const Function& function, const Site& to, const Pause& interrupted);
  void replace_top(const Function& function, const Site& to, const Site* caller,
                   std::uint8_t flags);
  // Pops down to `count` frames, and forgets what they interrupted.
  void unwind_to(std::size_t count);
  void set_inlined(const InlineChain& chain);
  // Takes over the frames of `parent`, as a forked process does.
  void inherit(const Stack& parent);
  // Leaves all calls and starts a new stretch. If frames were lost, that one's root is `mark`.
  void clear(const Function* mark = nullptr);

  static std::uint64_t root_serial(std::uint64_t stretch, std::size_t number) {
    return first_root_serial + stretch * max_depth + number;
  }
  const Footing& footing() const { return footing_; }

  // False if its calls must be followed one by one, since the clock or the depth is unusual.
  bool take_at_once(const Forest& forest);
  // Tells the listener of the `chosen` calls of a forest that starts now, and stays as it was.
  void replay(const Forest& forest, std::span<const WholeCall> chosen);
  // That of the next call.
  std::uint64_t next_serial() const { return world_.calls; }

  void keep_sites(SiteKeeper& keeper);

  bool is_interrupted() const { return !pauses_.empty(); }
  // Searches for a frame stop at this depth, so that a deep stack cannot make each branch slow.
  std::size_t lowest_searched() const {
    return frames.size() - std::min<std::size_t>(frames.size(), 1 << 14);
  }

  // A place to which the frame that is now below the top can be returned by longjmp.
  void note_saved_context();
  // How many frames remain after a long jump to `target`; 0 if no context was saved there.
  std::size_t depth_of_saved_context(Address target) const;

  std::uint32_t id;
  Thread* thread;
  Progress progress;
  std::vector<Call> calls;
  std::vector<Frame> frames;
  Transfer transfer;
  std::optional<Pause> pause;
  const image::AddressSpace* program = nullptr;
  Nanoseconds waited_when_parked = 0;
  std::uint8_t common_flags = 0;  // of each new call

 private:
  struct SavedContext {
    Address address;
    std::size_t depth;
    std::uint64_t serial;  // of the call that saved it
  };

  void enter(const Function& function, const Site* caller, std::uint8_t flags);
  void leave_to(std::size_t count, Ending ending);
  void pass_time(Nanoseconds time);
  void begin_stretch();
  void enter_root(const Function& function, std::size_t number);
  void end_interruption();
  bool is_live(const SavedContext& saved) const;

  StackWorld& world_;
  std::vector<Pause> pauses_;
  std::vector<SavedContext> saved_contexts_;
  std::vector<std::uint32_t> inlined_lines_;  // by the index of a call
  Footing footing_;
  Progress stretch_start_;
  std::size_t foreseen_ = 0;  // calls that have no frame yet
  const Function* mark_ = nullptr;
};

}  // namespace hwtrace::analysis
