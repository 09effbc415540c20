#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "flow/machine.h"
#include "flow/scene.h"
#include "recording/vm_records.h"

namespace hwtrace::flow {

// The code of a machine that ran under the qemu source. Its bytes are the pages in the recording,
// found by CR3, so they need no sideband. Names come from sideband and from the user's files.
// Safe to read from several threads.
class EmulatedMachine {
 public:
  static bool is_in(const recording::Recording& recording);

  // `sideband` is finished. All three outlive this.
  EmulatedMachine(const recording::Recording& recording, const SuppliedCode& supplied,
                  const Machine& sideband);

  // The thread of `by_sideband`, in the address space that `cpu` says it is in.
  Stint locate(const Stint& by_sideband, Nanoseconds time, const CpuState& cpu) const;
  std::span<const image::Module* const> modules() const { return catalog_.modules(); }

 private:
  struct Space {
    std::vector<recording::PageMapping> pages;
    bool is_nested = false;
    std::once_flag built;
    image::AddressSpace code;
  };
  struct SpacePair {
    Space* user = nullptr;
    Space* kernel = nullptr;

    bool operator==(const SpacePair&) const = default;
  };
  using Paging = std::tuple<std::int32_t, Address, Address>;  // vCPU, VMCS, CR3

  void read(const recording::PrivateRecord& record);
  void place_vmlinux(const std::shared_ptr<const image::ElfFile>& file);
  const image::AddressSpace& code_of(Space& space) const;
  void build(Space& space) const;
  const image::AddressSpace* process_of(const recording::PageMapping& page) const;
  void map_page(Space& space, const recording::PageMapping& page,
                const image::AddressSpace& names) const;

  const Machine& sideband_;
  TickRate rate_;
  Nanoseconds agent_start_ = end_of_time;
  image::Catalog catalog_;
  image::FileFinder finder_;
  const image::Module* unnamed_code_ = nullptr;
  const image::Module* kernel_code_ = nullptr;
  const image::Module* nested_code_ = nullptr;
  const image::AddressSpace* kernel_names_ = nullptr;
  std::unordered_map<std::uint32_t, image::MemoryCode> contents_;
  std::map<Paging, Timeline<SpacePair>> bindings_;
  std::map<Address, std::int32_t> nested_vcpus_;  // by VMCS, numbered as they first ran
  mutable std::map<std::uint32_t, Space> spaces_;
  mutable Space no_space_;
  mutable std::shared_mutex contexts_mutex_;
  mutable std::map<std::tuple<const Context*, const Space*, const Space*, bool>, Context> contexts_;
};

}  // namespace hwtrace::flow
