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

// What stacks need to know about a block.
struct Site {
  Address start = 0;
  Address end = 0;
  const Function* function = nullptr;
  Exit exit = Exit::jump;
  StackLoad stack_load = StackLoad::none;
  Scheduler scheduler = Scheduler::neither;
  SystemCall system_call = SystemCall::other;
  bool at_entry = false;          // of a function, not of a part that was split off one
  bool is_named = false;          // its function has a name of its own
  bool is_stub = false;           // part of a PLT entry or a retpoline, which are no frames
  bool saves_context = false;     // the entry of setjmp or the like
  bool redirects_return = false;  // a retpoline that leaves its return to another thunk
  bool is_conditional = false;
  bool has_plain_exit = false;  // a near branch, after which the stack pointer is where it was
  Address last = 0;
  const image::Mapping* mapping = nullptr;
  std::string_view import;  // the name under which its branch reaches another module
  // For the thread that tracks stacks: the names that it gave to nameless code, on a call to
  // this site and on one from it.
  mutable const Function* entered = nullptr;
  mutable const Function* imported = nullptr;

  std::optional<image::SourceLine> exit_line() const {
    return mapping->module->line_at(mapping->module_address(last));
  }
};

// An instruction; it has no mapping if there is no code at its address.
struct Place {
  Address address = no_address;
  const image::Mapping* mapping = nullptr;
};

// `site` may be null.
inline Place exit_of(const Site* site) {
  return site != nullptr ? Place{site->last, site->mapping} : Place();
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
