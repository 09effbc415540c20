#pragma once

#include "hwtrace/read_options.h"
#include "image/catalog.h"
#include "recording/recording.h"

namespace hwtrace::flow {

// The code that the user names, sorted by the use that is made of it.
class SuppliedCode {
 public:
  using Files = std::vector<std::shared_ptr<const image::ElfFile>>;

  // Throws if a file cannot be read.
  SuppliedCode(const CodeOptions& code, const recording::Recording& recording);

  // Lays the code that has an address of its own over a new address space.
  void add_to(image::AddressSpace& space) const;
  std::span<const image::Module* const> modules() const { return catalog_.modules(); }

  const CodeOptions options;
  Files programs;                   // which stand in for recorded files
  Files kernels;                    // vmlinux files, which go where the kernel was
  Files kernel_cores;               // copies of /proc/kcore
  std::vector<std::string> unused;  // those of `programs` that stand in for none

 private:
  void add_elf(const CodeFile& elf, const recording::Recording& recording);
  void add_files_of_core(const image::ElfFile& core);

  image::FileFinder finder_;
  image::Catalog catalog_;
  image::AddressSpace above_;
  image::AddressSpace below_;
  bool has_above_ = false;
  bool has_below_ = false;
};

}  // namespace hwtrace::flow
