#pragma once

#include <list>

#include "capture/ptrace/thread_trace.h"
#include "capture/soft/code_cache.h"
#include "capture/soft/shared_memory.h"

namespace hwtrace::capture::soft {

// All that the software source keeps in one address space: the code cache and the threads'
// contexts. The tracer's thread makes and destroys it; calls need the process's lock.
class Translations {
 public:
  Translations(Injector& target, pid_t pid, CodeMirror& code, Style style);
  Translations(const Translations&) = delete;
  Translations& operator=(const Translations&) = delete;
  ~Translations();

  CodeCache& cache() { return cache_; }

  bool has_free_context() const { return !free_.empty(); }
  void add_contexts(Injector& target, pid_t pid);
  Context take_context();
  void return_context(const Context& context) { free_.push_back(context); }

  // The threads that are in the cache.
  std::map<pid_t, Context>& inside() { return inside_; }

  // Maps it all into the process that this one was forked from, for its later children.
  void bequeath(Injector& parent);

 private:
  pthread_mutex_t* owner() const;

  CodeMirror& code_;
  SharedMemory memory_;
  CodeCache cache_;
  std::list<SharedMemory> context_memory_;
  Address lowest_;
  std::vector<Context> free_;
  std::map<pid_t, Context> inside_;
};

// One of SOFT_SYSCALL_PLAIN and its like.
std::uint8_t syscall_class(std::uint64_t number);

}  // namespace hwtrace::capture::soft
