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
  if (symbol == nullptr) return intern({0, "[unknown]", &module});
  return intern({0, std::string(module.name_of(*symbol)), &module, symbol, symbol->start});
}

const Function& FunctionTable::entered_at(const image::Module& module, Address start) {
  return intern({0, fmt::format("sub_{:x}", start), &module, nullptr, start});
}

const Function& FunctionTable::imported_as(const Function& unnamed, std::string_view name) {
  return intern({0, std::string(name), unnamed.module, unnamed.symbol, unnamed.start});
}

const Function& FunctionTable::inlined(const image::Module& module, std::string_view name) {
  return intern({0, std::string(name), &module});
}

const Function& FunctionTable::label(std::string_view name) {
  return intern({0, std::string(name)});
}

}  // namespace hwtrace::analysis
