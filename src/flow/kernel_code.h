#pragma once

#include "flow/machine_files.h"
#include "image/symbol_lists.h"

namespace hwtrace::flow {

// One kernel's code over time. Bytes come from copies of its memory where there are any, since it
// patches itself; else from vmlinux. Names come from vmlinux, else from kallsyms.
class KernelCode {
 public:
  // `changes` are those of this kernel, in time order.
  KernelCode(const MachineFiles& files, std::span<const recording::Change* const> changes);

  const image::AddressSpace& space() const { return space_; }
  std::span<const image::Module* const> modules() const { return catalog_.modules(); }
  const image::Kallsyms& kallsyms() const { return kallsyms_; }
  // False if neither the recording nor an option says anything of this kernel.
  bool is_known() const { return is_known_; }
  // The run-time address of a symbol of the kernel itself.
  std::optional<Address> address_of(std::string_view name) const;

 private:
  std::string read_kallsyms(const recording::FileMapping* text);
  void find_core();
  std::shared_ptr<const image::ElfFile> find_vmlinux(const recording::FileMapping* text);
  void map_vmlinux(const recording::FileMapping* text);
  void map_layout(Nanoseconds time, const image::Mapping& mapping);
  const image::Module& module_of(std::string name, Address start, Address end);
  std::optional<image::Mapping> layout_of(const recording::Change& change);
  void map_bytes(Nanoseconds time, Address start, Bytes bytes);
  void map_over_time(std::span<const recording::Change* const> changes);

  const MachineFiles& files_;
  image::Catalog catalog_;
  std::string kallsyms_text_;
  image::Kallsyms kallsyms_;
  SuppliedCode::Files cores_;
  const image::Code* memory_ = nullptr;  // by address; it may have no bytes, but says why
  std::shared_ptr<const image::Code> live_memory_;  // if the recorded kernel is still running here
  bool is_known_ = false;
  bool has_copies_ = false;
  const image::Module* whole_ = nullptr;
  const image::ElfModule* vmlinux_ = nullptr;
  Address vmlinux_bias_ = 0;
  std::string vmlinux_problem_;
  image::AddressSpace layout_;  // without copied and patched bytes
  image::AddressSpace space_;
};

}  // namespace hwtrace::flow
