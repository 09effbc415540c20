#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "qemu-plugin/internals.h"

// Tells a guest's address spaces and threads apart, from what its CPUs do. Any vCPU thread may use
// these classes.
namespace hwtrace::plugin {

struct Paging {
  std::uint64_t vmcb = 0;  // of a nested guest, else 0
  std::uint64_t cr3 = 0;

  bool operator==(const Paging&) const = default;
  bool operator<(const Paging& other) const {
    return std::pair(vmcb, cr3) < std::pair(other.vmcb, other.cr3);
  }
};

struct SpaceNumbers {
  std::uint32_t user = 0;
  std::uint32_t kernel = 0;  // shared by all of one kernel's processes

  bool operator==(const SpaceNumbers&) const = default;
};

// A kernel gives the page tables of a dead process to a new one. So a space is known by its CR3,
// and by the top-level entry through which it first ran user code.
class AddressSpaces {
 public:
  explicit AddressSpaces(std::function<void(std::uint32_t space)> on_end)
      : on_end_(std::move(on_end)) {}

  // A vCPU goes from one CR3 to another.
  SpaceNumbers enter(const Paging& from, const Paging& to);
  void ran_user_code(const Paging& paging, const Registers& registers);

 private:
  struct Space {
    std::uint32_t number = 0;
    std::uint64_t entry_address = 0;  // 0 until user code has run
    std::uint64_t entry = 0;
    bool ended = false;
  };

  std::shared_ptr<Space> find_living(const Paging& paging);

  std::function<void(std::uint32_t)> on_end_;
  std::mutex mutex_;
  std::map<Paging, std::shared_ptr<Space>> spaces_;  // an isolated pair of tables shares one
  std::map<std::uint64_t, std::uint32_t> kernels_;   // by VMCB
  std::uint32_t count_ = 0;
};

// A thread is known by the place on its kernel stack where it was switched out.
class Threads {
 public:
  std::uint32_t add();
  // Returns the thread that runs next.
  std::uint32_t switch_stack(std::uint32_t thread, std::uint64_t old_stack,
                             std::uint64_t new_stack);

 private:
  std::uint32_t take_near(std::uint64_t stack);

  std::mutex mutex_;
  std::map<std::uint64_t, std::uint32_t> waiting_;
  std::uint32_t count_ = 0;
};

}  // namespace hwtrace::plugin
