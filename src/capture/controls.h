#pragma once

#include <memory>
#include <string_view>

#include "hwtrace/source.h"
#include "pt/gate.h"
#include "pt/unit.h"

namespace hwtrace::capture {

// A session's options, in the terms of a trace unit. Any thread may use it.
class Controls {
 public:
  // Throws UsageError for a PLACE or RANGE that is malformed.
  explicit Controls(Recorder& recorder);
  ~Controls();

  // For a software source: its units, and what they write. Set `per_cpu` and `guests` as needed.
  pt::UnitConfig unit_config() const;
  TraceFormat unit_format() const;

  // For an address space in which nothing is mapped yet; it has the hex addresses, and the
  // symbols of `--elf` files. `whole_machine` makes the kernel traced by default.
  pt::Gate new_gate(bool whole_machine = false);
  // Adds the places that lie in a new mapping, and drops those that it covers. Returns whether
  // `gate` changed. The file is read at `open_path` if that is given.
  bool map(pt::Gate& gate, const sideband::Mapping& mapping, const std::string& open_path = "");
  // The same for kernel symbols, from text in the form of /proc/kallsyms.
  bool map_kernel(pt::Gate& gate, std::string_view kallsyms);

  // Whether a thread of this name is traced.
  bool wants(std::string_view comm) const;

  // Throws for a name that the program shows to be of no use, before it has run.
  void check_against(const std::string& program);
  bool all_found() const;
  // Throws if a name was in nothing that was mapped.
  void check_all_found() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hwtrace::capture
