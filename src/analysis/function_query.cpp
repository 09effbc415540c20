#include "analysis/function_query.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

#include "base/fail.h"
#include "hwtrace/output.h"

namespace hwtrace::analysis {
namespace {

constexpr std::size_t most_listed = 6;

std::string listed(const std::set<std::string>& names) {
  std::string text;
  std::size_t count = 0;
  for (const std::string& name : names) {
    if (++count > most_listed)
      return text + fmt::format(" and {} more", names.size() - most_listed);
    text += (text.empty() ? "" : ", ") + printable(name);
  }
  return text;
}

std::string lowercase(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// Equal for a function, its clones, and the versions that a JIT made of it.
auto family_of(const Function& function) {
  const std::string_view name =
      function.symbol != nullptr ? function.symbol->linkage_name : function.name;
  return std::pair(function.module_path(), image::without_clone_suffix(name));
}

bool is_original(const Function& function) {
  return function.symbol != nullptr &&
         family_of(function).second == function.symbol->linkage_name &&
         function.module->offset_of(function.start);
}

}  // namespace

FunctionQuery::FunctionQuery(std::string text) : text_(std::move(text)), name_(text_) {
  const std::size_t at = name_.rfind('@');
  if (at != std::string::npos && at != 0) {
    module_ = name_.substr(at + 1);
    name_.erase(at);
  }
  if (name_.ends_with("()") && !name_.ends_with("operator()")) name_.erase(name_.size() - 2);
  if (name_.starts_with("0x"))
    std::from_chars(name_.data() + 2, name_.data() + name_.size(), address_, 16);
}

bool FunctionQuery::judge(const Function& function) const {
  if (function.module == nullptr) return false;
  if (function.name == text_) return true;
  if (!module_.empty() && !names_module(module_, function.module_path())) return false;
  if (address_ != no_address) return function.start == address_;
  return function.name == name_ || image::without_clone_suffix(function.name) == name_ ||
         std::ranges::contains(function.module->symbols_named(name_), function.symbol);
}

std::vector<const Function*> FunctionQuery::matched(const FunctionTable& functions) const {
  std::vector<const Function*> found;
  for (const Function& function : functions.all()) {
    if (function.id < verdicts_.size() && verdicts_[function.id] == Verdict::yes)
      found.push_back(&function);
  }
  return found;
}

std::string FunctionQuery::similar_names(const FunctionTable& functions) const {
  const std::string wanted = lowercase(name_);
  std::set<std::string> names;
  for (const Function& function : functions.all()) {
    if (!is_stub_name(function.name) && lowercase(function.name).contains(wanted)) {
      names.insert(function.name);
    }
  }
  return listed(names);
}

void FunctionQuery::require_match(const FunctionTable& functions) const {
  if (!matched(functions).empty()) return;
  std::map<std::string_view, const image::Module*> modules;
  for (const Function& function : functions.all()) {
    if (function.module != nullptr &&
        (module_.empty() || names_module(module_, function.module_path()))) {
      modules.emplace(function.module_path(), function.module);
    }
  }
  const std::string name = printable(text_);
  const std::string similar = similar_names(functions);
  const std::string hint =
      similar.empty() ? "'hwtrace profile' lists those that ran" : "these ran: " + similar;
  const auto inlines = [&](const auto& entry) { return entry.second->inlines(name_); };
  const auto holds = [&](const auto& entry) { return !entry.second->symbols_named(name_).empty(); };
  if (std::ranges::any_of(modules, inlines)) {
    fail_usage(
        "'{}' was never called: the compiler inlined it; add --inline to follow its inlined copies",
        name);
  }
  if (std::ranges::any_of(modules, holds))
    fail_usage("'{}' was not called in this trace; {}", name, hint);
  fail_usage("unknown function '{}': no traced module has it; {}", name, hint);
}

void FunctionQuery::require_one(const FunctionTable& functions) const {
  const std::vector<const Function*> found = matched(functions);
  const auto differ = [](const Function* one, const Function* other) {
    if (one->symbol == nullptr || other->symbol == nullptr)
      return one->module_path() != other->module_path();
    return family_of(*one) != family_of(*other) ||
           (is_original(*one) && is_original(*other) && one->start != other->start);
  };
  const bool is_ambiguous = std::ranges::any_of(found, [&](const Function* one) {
    return std::ranges::any_of(found, [&](const Function* other) { return differ(one, other); });
  });
  if (!is_ambiguous) return;
  std::set<std::string> choices;
  for (const Function* function : found) {
    const auto shares_name = [&](const Function* other) {
      return other != function && family_of(*other) == family_of(*function);
    };
    const bool by_address = function->symbol != nullptr && std::ranges::any_of(found, shares_name);
    choices.insert(fmt::format("{}@{}",
                               by_address ? fmt::format("{:#x}", function->start)
                                          : std::string(family_of(*function).second),
                               file_name_of(function->module_path())));
  }
  fail_usage("'{}' is ambiguous; choose one of {}", printable(text_), listed(choices));
}

}  // namespace hwtrace::analysis
