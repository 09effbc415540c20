#pragma once

#include <string>
#include <vector>

#include "analysis/code.h"
#include "analysis/functions.h"

namespace hwtrace::analysis {

// A function as the user names it: NAME or 0xADDRESS, with an optional @MODULE.
class FunctionQuery {
 public:
  explicit FunctionQuery(std::string text);

  // Clones match too.
  bool matches(const Function& function) {
    Verdict& verdict = entry_for(verdicts_, function.id);
    if (verdict == Verdict::open) [[unlikely]]
      verdict = judge(function) ? Verdict::yes : Verdict::no;
    return verdict == Verdict::yes;
  }

  // After a pass: throws a UsageError that says why, if nothing matched.
  void require_match(const FunctionTable& functions) const;
  // Throws a UsageError that lists them, if different functions matched.
  void require_one(const FunctionTable& functions) const;

 private:
  enum class Verdict : std::uint8_t { open, yes, no };

  bool judge(const Function& function) const;
  std::vector<const Function*> matched(const FunctionTable& functions) const;
  std::string similar_names(const FunctionTable& functions) const;

  std::string text_;
  std::string name_;
  std::string module_;
  Address address_ = no_address;
  std::vector<Verdict> verdicts_;  // by Function::id
};

}  // namespace hwtrace::analysis
