#include "analysis/functions.h"

#include <fmt/core.h>

namespace hwtrace::analysis {

const Function& FunctionTable::intern(Function function) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find({function.module, function.start, function.name});
  if (found != index_.end()) return *found->second;
  function.id = static_cast<std::uint32_t>(functions_.size());
  const Function& kept = functions_.emplace_back(std::move(function));
  index_[{kept.module, kept.start, kept.name}] = &kept;
  return kept;
}

const Function& FunctionTable::of_symbol(const image::Module& module, const image::Symbol* symbol) {
  if (symbol == nullptr) return intern({0, &module, "[unknown]"});
  return intern({0, &module, std::string(module.name_of(*symbol)), symbol, symbol->start});
}

const Function& FunctionTable::entered_at(const image::Module& module, Address start) {
  return intern({0, &module, fmt::format("sub_{:x}", start), nullptr, start});
}

const Function& FunctionTable::imported_as(const Function& unnamed, std::string_view name) {
  return intern({0, unnamed.module, std::string(name), unnamed.symbol, unnamed.start});
}

const Function& FunctionTable::inlined(const image::Module& module, std::string_view name) {
  return intern({0, &module, std::string(name)});
}

const Function& FunctionTable::label(std::string_view name) {
  return intern({0, nullptr, std::string(name)});
}

}  // namespace hwtrace::analysis
