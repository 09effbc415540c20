#include "capture/soft/translations.h"

#include <linux/futex.h>
#include <sys/syscall.h>

namespace hwtrace::capture::soft {
namespace {

constexpr Address spacing = 2 << 20;
constexpr std::uint32_t new_code_seed = 1;

// Just below a position-independent executable: its data is then in reach of RIP-relative operands,
// and the kernel puts the program's own mappings where it would have. Sanitizers allow it too.
Address place_for_cache(pid_t tid) {
  constexpr Address executables_start = 0x5500'0000'0000;
  constexpr Address executables_end = 0x5700'0000'0000;
  Address above = 0x5555'0000'0000;
  for (const MemoryRegion& region : memory_regions(tid)) {
    if (region.start < executables_start) continue;
    if (region.start < executables_end) above = region.start;
    break;
  }
  return (above & -spacing) - SOFT_CACHE_SIZE - spacing;
}

}  // namespace

std::uint8_t syscall_class(std::uint64_t number) {
  switch (number) {
    case SYS_arch_prctl:
    case SYS_clone:
    case SYS_clone3:
    case SYS_execve:
    case SYS_execveat:
    case SYS_fork:
    case SYS_prctl:
    case SYS_ptrace:
    case SYS_rseq:
    case SYS_seccomp:
    case SYS_vfork:
      return SOFT_SYSCALL_STEPPED;
    case SYS_mprotect:
    case SYS_mremap:
    case SYS_munmap:
    case SYS_pkey_mprotect:
    case SYS_shmat:
    case SYS_shmdt:
      return SOFT_SYSCALL_MAPPINGS;
    case SYS_mmap:
      return SOFT_SYSCALL_MMAP;
    case SYS_rt_sigreturn:
      return SOFT_SYSCALL_SIGRETURN;
    default:
      return number < SOFT_SYSCALL_COUNT ? SOFT_SYSCALL_PLAIN : SOFT_SYSCALL_STEPPED;
  }
}

Translations::Translations(Injector& target, pid_t pid, CodeMirror& code, Style style)
    : code_(code),
      memory_(target, pid, SOFT_CACHE_SIZE, place_for_cache(target.tid()), SharedMemory::Use::code),
      cache_(memory_.view(), code, style),
      lowest_(memory_.view().remote) {
  for (unsigned number = 0; number < SOFT_SYSCALL_COUNT; ++number) {
    memory_.view().local[SOFT_SYSCALL_CLASSES + number] = syscall_class(number);
  }
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(owner(), &robust);
  if (pthread_mutex_trylock(owner()) != 0) std::abort();

  code.hide(memory_.view().remote);
  code.on_stale = [this](Address start, Address end) { cache_.invalidate(start, end); };
  code.on_new_version = [this] {
    for (const auto& [tid, context] : inside_) context.half(SOFT_SEED) = new_code_seed;
  };
}

Translations::~Translations() {
  code_.on_stale = nullptr;
  code_.on_new_version = nullptr;
  pthread_mutex_unlock(owner());
  store<std::uint32_t>(owner(), FUTEX_OWNER_DIED);  // for threads that a killed guardian has lost
}

// Only its first word is shared. The pointers in it lie in the private page that follows.
pthread_mutex_t* Translations::owner() const {
  return reinterpret_cast<pthread_mutex_t*>(memory_.view().local + SOFT_OWNER);
}

void Translations::add_contexts(Injector& target, pid_t pid) {
  const std::size_t count = std::size_t{1} << std::min<std::size_t>(context_memory_.size(), 4);
  const std::size_t size = count * Context::size;
  lowest_ -= align_up(size, spacing);
  const SharedView view =
      context_memory_.emplace_back(target, pid, size, lowest_, SharedMemory::Use::data).view();
  for (std::size_t offset = 0; offset < size; offset += Context::size) {
    free_.emplace_back(SharedView{view.local + offset, view.remote + offset});
  }
}

Context Translations::take_context() {
  const Context context = free_.back();
  free_.pop_back();
  return context;
}

void Translations::bequeath(Injector& parent) {
  memory_.bequeath(parent);
  for (SharedMemory& memory : context_memory_) memory.bequeath(parent);
}

}  // namespace hwtrace::capture::soft
