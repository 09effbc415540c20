#pragma once

#include "analysis/functions.h"
#include "base/number_map.h"
#include "flow/sink.h"

namespace hwtrace::analysis {

// What the end of a block means for the stack, which is not always what its instruction says.
enum class Exit : std::uint8_t {
  call,
  ret,
  jump,  // also a conditional one, and running on
  indirect_jump,
  system_call,
  system_return,
  vm_entry,
};

// Where a block takes a new stack pointer from.
enum class StackLoad : std::uint8_t {
  none,
  from_register,  // as longjmp and unwinders do, but also alloca
  from_memory,    // a saved context
};

// Go runs its scheduler on the thread's own stack, between goroutines.
enum class Scheduler : std::uint8_t { neither, enters, leaves };

enum class SystemCall : std::uint8_t { other, fork, exec, sigreturn, exit };

// The usual ways from one site to the next, which need none of StackTracker's rules.
enum PlainWay : std::uint8_t {
  by_return = 1,
  by_call = 2,
  by_call_to_name = 4,  // only to a function that has a name of its own
  by_jump = 8,          // a tail call
  by_jump_to_name = 16,
  into_stub = 32,
  by_any_call = by_call | by_call_to_name,
  by_any_jump = by_jump | by_jump_to_name,
};

// What stacks need to know about a block, in one cache line.
struct alignas(64) Site {
  Address start = 0;
  Address end = 0;
  const Function* function = nullptr;
  const image::Mapping* mapping = nullptr;
  // For the thread that tracks stacks: the names that it gave to nameless code, on a call to
  // this site and on one from it.
  mutable const Function* entered = nullptr;
  mutable const Function* imported = nullptr;
  std::int32_t import_slot = 0;  // from `end`
  std::uint8_t last_size = 0;
  std::uint8_t ways_in = 0;
  std::uint8_t ways_out = 0;  // none unless the stack pointer stays, and the branch is a near one
  Exit exit = Exit::jump;
  StackLoad stack_load = StackLoad::none;
  Scheduler scheduler = Scheduler::neither;
  SystemCall system_call = SystemCall::other;
  bool is_stub = false;               // part of a PLT entry or a retpoline, which are no frames
  bool at_entry : 1 = false;          // of a function, not of a part that was split off one
  bool is_named : 1 = false;          // its function has a name of its own
  bool saves_context : 1 = false;     // the entry of setjmp or the like
  bool redirects_return : 1 = false;  // a retpoline that leaves its return to another thunk
  bool is_conditional : 1 = false;
  bool imports : 1 = false;  // its branch reaches another module, through `import_slot`

  Address last() const { return end - last_size; }
  std::string_view import_name() const {
    return mapping->module->import_name(mapping->module_address(end + import_slot));
  }
  std::optional<image::SourceLine> exit_line() const {
    return mapping->module->line_at(mapping->module_address(last()));
  }
};

// An instruction; it has no mapping if there is no code at its address.
struct Place {
  Address address = no_address;
  const image::Mapping* mapping = nullptr;
};

// `site` may be null.
inline Place exit_of(const Site* site) {
  return site != nullptr ? Place{site->last(), site->mapping} : Place();
}

// For one thread.
class SiteMaker {
 public:
  explicit SiteMaker(FunctionTable& functions) : functions_(functions) {}

  Site site_of(const flow::Block& block);
  // Whether `hop`, which leaves `site`, can change the stack.
  bool is_notable(const Site& site, const flow::Hop& hop);

 private:
  // What holds for all blocks of a symbol.
  struct Owner {
    const Function* function = nullptr;
    bool has_entry = false;
    bool is_stub = false;
  };

  const Owner& owner_of(const image::Module& module, const image::Symbol* symbol);

  FunctionTable& functions_;
  image::SymbolFinder symbols_;
  NumberMap<const void*, Owner> owners_;  // by symbol; by module for code without one
};

}  // namespace hwtrace::analysis
