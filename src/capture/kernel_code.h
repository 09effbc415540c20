#pragma once

#include "capture/system.h"
#include "hwtrace/source.h"

namespace hwtrace::capture {

inline bool is_kernel_address(Address address) { return address >> 63 != 0; }

// The running Linux kernel's code, which differs from its file wherever it has patched itself.
class KernelCode {
 public:
  explicit KernelCode(System& system);

  // The lines of /proc/kallsyms that are about code; empty if their addresses are hidden.
  const std::string& symbols() const { return symbols_; }

  // Adds the symbols and all code to the recording, or tells why it cannot.
  void record(Recorder& recorder) const;
  void record_range(Recorder& recorder, Nanoseconds time, Address start, std::uint64_t size) const;

 private:
  struct Window {
    Address start = 0;
    std::uint64_t size = 0;
    std::uint64_t offset = 0;
  };

  void read_symbols(std::string_view kallsyms);
  void read_windows();

  std::string symbols_;
  std::vector<Address> starts_;
  Address text_start_ = 0;
  Address text_end_ = 0;
  UniqueFd core_;
  std::vector<Window> windows_;
};

}  // namespace hwtrace::capture
