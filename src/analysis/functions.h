#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "image/module.h"

namespace hwtrace::analysis {

// What a frame can be named after. Equal functions are the same object.
struct Function {
  std::uint32_t id = 0;                   // from 0, in no particular order
  const image::Module* module = nullptr;  // null for what is no code, such as "[after gap]"
  std::string name;
  const image::Symbol* symbol = nullptr;  // null if inlined, or if the code has none
  Address start = no_address;             // a module address, if known

  std::string_view module_path() const {
    return module != nullptr ? std::string_view(module->path()) : "";
  }
};

// A function that was inlined, and the line that would have called it.
struct InlinedCall {
  const Function* function = nullptr;
  std::uint32_t line = 0;

  auto operator<=>(const InlinedCall&) const = default;
};

// Safe to use from several threads.
class FunctionTable {
 public:
  // With no symbol: all the code of `module` that has none.
  const Function& of_symbol(const image::Module& module, const image::Symbol* symbol);
  // Code with no symbol, named after the address at which it was called.
  const Function& entered_at(const image::Module& module, Address start);
  // `unnamed`, under the name by which another module imports it.
  const Function& imported_as(const Function& unnamed, std::string_view name);
  const Function& inlined(const image::Module& module, std::string_view name);
  const Function& label(std::string_view name);

  // Only while no thread adds any.
  const std::deque<Function>& all() const { return functions_; }

 private:
  const Function& intern(Function function);

  std::mutex mutex_;
  std::deque<Function> functions_;
  std::map<std::tuple<const image::Module*, Address, std::string_view>, const Function*> index_;
};

}  // namespace hwtrace::analysis
