#include "hwtrace/doctor.h"

#include "cli/values.h"

namespace hwtrace::cli {
namespace {

void print_doctor_line(std::string_view name, std::string_view label, std::string_view text) {
  fmt::print("{:<10} {:<12} {}\n", name, label, printable(text));
  std::fflush(stdout);
}

bool passes_selftest(const SourceType& source) {
  try {
    print_doctor_line("", "selftest:", run_selftest(source));
    return true;
  } catch (const std::exception& error) {
    print_doctor_line("", "selftest:", std::string("FAILED: ") + error.what());
    return false;
  }
}

int run_doctor(bool selftest) {
  bool passed = true;
  const SourceType* best = nullptr;
  std::vector<SourceType> sources = builtin_sources();
  sources.push_back(kvm_check());
  for (const SourceType& source : sources) {
    const Availability found = source.probe();
    print_doctor_line(source.name, found.usable ? "usable" : "not usable", found.detail);
    print_doctor_line("", "traces:", source.summary);
    if (!found.fix.empty()) print_doctor_line("", "fix:", found.fix);
    if (found.usable && selftest) passed &= passes_selftest(source);
    if (found.usable && source.preference > (best != nullptr ? best->preference : 0))
      best = &source;
  }
  if (best != nullptr) fmt::print("\nBy default, 'hwtrace record' takes {}.\n", best->name);
  return passed ? 0 : 1;
}

Command doctor_command() {
  auto selftest = std::make_shared<bool>(false);
  return {.name = "doctor",
          .rank = 140,
          .summary = "Say which trace sources work here, and how to fix the others",
          .examples = "  hwtrace doctor\n  hwtrace doctor --selftest\n",
          .options = {flag_option(
              "--selftest", "Record a known program through each usable source, and check its flow",
              *selftest)},
          .run = [selftest] { return run_doctor(*selftest); }};
}

const Registration doctor_registration(doctor_command);

}  // namespace
}  // namespace hwtrace::cli
