#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "base/bytes.h"
#include "base/unique_fd.h"
#include "capture/process.h"
#include "capture/ptrace/tracee.h"
#include "pt/gate.h"

namespace hwtrace::capture {

// Reads the code of one address space, and keeps the recording's view of it true: a file is named
// when it is mapped, and any other code, or code that differs from its file, is copied before it
// runs. The caller serialises all calls but version().
class CodeMirror {
 public:
  static constexpr Address page_size = 4096;

  struct Code {
    Bytes bytes;               // empty if the address is not executable
    bool generated = false;    // a copy may be recorded at any time
    bool can_change = false;   // with no system call
    bool mapped_late = false;  // while other threads ran
  };

  // For a process that was attached to, or has just called exec.
  CodeMirror(Recorder& recorder, pid_t pid);
  // For a child that has a copy of its parent's memory.
  CodeMirror(const CodeMirror& parent, pid_t pid);

  // Goes on with a process that is as this one was at the first call. Its thread has been added.
  void start_again();

  // The code in a range is gone, or is not what fetch() gave.
  std::function<void(Address start, Address end)> on_stale;
  // Called just before, and again after, the recording gets new code.
  std::function<void()> on_new_version;
  // The gate has changed.
  std::function<void()> on_new_places;

  // False if the process hides its memory from its owner.
  bool readable() const { return static_cast<bool>(memory_); }
  const UniqueFd& memory() const { return memory_; }
  // Of any memory. Returns how many bytes there were.
  std::size_t read(Address address, std::span<std::uint8_t> to) const;
  template <typename T>
  T read(Address address) const {
    return read_value<T>(memory_, address);
  }

  // The threads that run here. After vfork they belong to several processes.
  void add_thread(const sideband::Task& task) { threads_[task.tid] = task.pid; }
  void remove_thread(pid_t tid) { threads_.erase(tid); }
  std::size_t thread_count() const { return threads_.size(); }

  // Reads the mappings again. Those from `start` up to `end` are new even if they look the same.
  // False if the process is dying, or hides them.
  bool refresh(Address start = 0, Address end = 0);
  // `registers` are those after system call `number`, which may have changed the mappings.
  void after_syscall(std::uint64_t number, const Registers& registers);
  // From now on threads may make system calls of which this does not hear, so code that has no
  // file can change at any time. catch_up() finds what else they have done, or throws.
  void expect_unseen_calls();
  void catch_up();
  // The recorder's own mappings are no part of the program.
  void hide(Address start) { hidden_ = start; }

  // Fills `buffer` with as much executable memory as there is from `address` on.
  Code fetch(Address address, std::span<std::uint8_t> buffer);
  // These bytes, from fetch(), are about to run.
  void publish(Address address, Bytes code);
  bool is_recorded(Address address, Bytes code);
  bool is_executable(Address address) const { return region_at(address) != nullptr; }

  const pt::Gate& gate() const { return gate_; }
  // Grows when the recording gets new code. A thread must take a time stamp before it runs that.
  std::uint64_t version() const { return version_; }
  // Grows when the code of a file comes or goes.
  std::uint64_t file_changes() const { return file_changes_; }

 private:
  using Page = std::array<std::uint8_t, page_size>;
  using Ranges = std::set<std::pair<Address, Address>>;
  using Pages = std::map<Address, std::shared_ptr<const Page>>;

  struct Region : MemoryRegion {
    bool mapped_late = false;
    bool unwatched = false;

    bool can_change() const { return writable || shared || unwatched; }
    bool is_anonymous() const { return inode == 0 && path != "[vdso]"; }
    // Recorded as a whole, by name or as one copy.
    bool is_module() const { return has_file() || (!can_change() && !is_anonymous()); }
    bool continues(const Region& other) const;
  };

  pid_t any_thread() const { return threads_.empty() ? first_pid_ : threads_.begin()->first; }
  const Region* region_at(Address address) const;
  bool has_code_in(Address start, Address end) const;
  void note_change(Address start, Address end);
  void forget(Address start, Address end);
  void add_module(const Region& region);
  std::shared_ptr<const Page> read_page(Address page) const;
  const Page* fixed_page(Address page);
  const Page* recorded_page(Address page);
  void record_copy(Address start, std::vector<std::uint8_t> bytes);
  void record(const std::function<void(Nanoseconds, const sideband::Task&)>& add);

  Recorder& recorder_;
  pid_t first_pid_;
  UniqueFd memory_;
  std::map<pid_t, pid_t> threads_;  // to their processes
  std::vector<Region> regions_;     // executable, by address
  Address hidden_ = no_address;
  bool calls_unseen_ = false;
  Pages fixed_;     // memory that cannot change without a system call
  Pages recorded_;  // what a decoder will see
  std::optional<Ranges> changed_since_start_;
  pt::Gate gate_;
  std::uint64_t file_changes_ = 1;
  std::atomic<std::uint64_t> version_ = 0;
};

}  // namespace hwtrace::capture
