#include "capture/soft/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdio>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/unique_fd.h"
#include "capture/process.h"
#include "capture/ptrace/refusals.h"
#include "capture/system.h"

namespace hwtrace::capture::soft {
namespace {

constexpr std::size_t margin = huge_page_size;  // for alignment, and the private page

key_t segment_key(pid_t maker) { return 0x68000000 | maker; }
std::string memory_file_name(pid_t maker) { return fmt::format("hwtrace-soft-{}", maker); }

bool shares_ipc_namespace(pid_t tid) {
  struct stat ours{};
  struct stat theirs{};
  return stat("/proc/self/ns/ipc", &ours) == 0 &&
         stat(fmt::format("/proc/{}/ns/ipc", tid).c_str(), &theirs) == 0 &&
         ours.st_ino == theirs.st_ino;
}

gid_t effective_group_of(pid_t tid) {
  unsigned group = getegid();
  std::sscanf(status_field(tid, "Gid").c_str(), "%*u %u", &group);
  return group;
}

}  // namespace

SharedMemory::SharedMemory(Injector& target, pid_t pid, std::size_t size, Address hint, Use use)
    : size_(size), use_(use) {
  void* const local = mmap(nullptr, size + margin, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (local == MAP_FAILED) fail_errno("the recorder has no room for its code cache");
  reserved_ = local;
  view_.local =
      reinterpret_cast<std::uint8_t*>(align_up(reinterpret_cast<Address>(local), huge_page_size));
  try {
    std::int64_t remote = share_segment(target, hint);
    if (remote < 0) remote = share_file(target, pid, hint);
    if (remote < 0) fail_with_errno(-remote, "it cannot map the code cache");
    view_.remote = remote;
    for (const std::uint64_t advice : {MADV_DONTFORK, MADV_DONTDUMP}) {
      target.call(SYS_madvise, {view_.remote, size, advice});
    }
  } catch (...) {
    munmap(local, size + margin);
    throw;
  }
  madvise(view_.local, size, MADV_DONTFORK);
}

SharedMemory::~SharedMemory() { munmap(reserved_, size_ + margin); }

// A System V segment takes no descriptor in the target, and no limit on file sizes applies to it.
std::int64_t SharedMemory::share_segment(Injector& target, Address hint) {
  if (!shares_ipc_namespace(target.tid())) return -EXDEV;
  segment_ = shmget(segment_key(gettid()), size_, IPC_CREAT | IPC_EXCL | SHM_NORESERVE | 0700);
  if (segment_ < 0) return -errno;
  const bool attached = shmat(segment_, view_.local, SHM_REMAP) == view_.local;
  shmctl(segment_, IPC_RMID, nullptr);  // it lasts while it is attached
  if (!attached) return -ENOMEM;
  const std::int64_t remote = attach_segment(target, hint);
  return remote == -EINVAL ? attach_segment(target, 0) : remote;
}

// Anyone may attach only for now, and a target of another user gets in by its group.
std::int64_t SharedMemory::attach_segment(Injector& target, Address address) const {
  shmid_ds status{};
  if (shmctl(segment_, IPC_STAT, &status) != 0) return -errno;
  const bool code = use_ == Use::code;
  status.shm_perm.gid = effective_group_of(target.tid());
  status.shm_perm.mode = geteuid() != 0 ? 0700 : code ? 0750 : 0760;
  shmctl(segment_, IPC_SET, &status);
  const std::uint64_t flags = code ? SHM_RDONLY | SHM_EXEC : 0;
  const std::int64_t remote = target.call(SYS_shmat, {std::uint64_t(segment_), address, flags});
  status.shm_perm.mode = 0400;
  shmctl(segment_, IPC_SET, &status);
  return remote;
}

void SharedMemory::bequeath(Injector& parent) {
  if (std::exchange(bequeathed_, true)) return;
  const std::int64_t remote = attach_segment(parent, view_.remote);
  if (remote < 0) fail_with_errno(-remote, "cannot keep the code cache in System V shared memory");
  parent.call(SYS_madvise, {view_.remote, size_, MADV_DONTDUMP});
}

// For a target in a container.
std::int64_t SharedMemory::share_file(Injector& target, pid_t pid, Address hint) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size_) return -EFBIG;
  const Address name = target.pass(text_bytes(memory_file_name(gettid()) + '\0'));
  const std::int64_t theirs =
      target.call(SYS_memfd_create, {name, MFD_CLOEXEC | MFD_ALLOW_SEALING});
  if (theirs < 0) return theirs;
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  const UniqueFd file(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), theirs, 0)));
  const bool mapped =
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0 && ftruncate(file.get(), size_) == 0 &&
      mmap(view_.local, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) !=
          MAP_FAILED;
  const std::uint64_t access = PROT_READ | (use_ == Use::code ? PROT_EXEC : PROT_WRITE);
  const std::int64_t remote =
      mapped ? target.call(SYS_mmap, {hint, size_, access, MAP_SHARED, std::uint64_t(theirs), 0})
             : -errno;
  target.call(SYS_close, {std::uint64_t(theirs)});
  return remote;
}

void remove_shared_memory(const Tracee& target, pid_t maker) {
  const std::string segment = fmt::format("/SYSV{:08x} (deleted)", segment_key(maker));
  const std::string file = fmt::format("/memfd:{} (deleted)", memory_file_name(maker));
  std::optional<Injector> injector;
  const auto call = [&](long number, std::uint64_t first, std::uint64_t second) {
    if (!injector && has_own_seccomp_filter(target.tid())) fail("a system call could kill it");
    if (!injector) injector.emplace(target);
    injector->call(number, {first, second});
  };
  for (const MemoryRegion& region : memory_regions(target.tid())) {
    if (region.path != segment && region.path != file) continue;
    call(SYS_munmap, region.start, region.end - region.start);
  }
  const std::string descriptors = fmt::format("/proc/{}/fd", target.tid());
  std::vector<int> numbers = numbered_entries(descriptors);
  numbers.push_back(0);
  for (const int descriptor : numbers) {
    if (link_target(fmt::format("{}/{}", descriptors, descriptor)) == file) {
      call(SYS_close, descriptor, 0);
    }
  }
}

void remove_unattached_memory(pid_t maker) {
  const int segment = shmget(segment_key(maker), 0, 0);
  shmid_ds status{};
  if (shmctl(segment, IPC_STAT, &status) == 0 && (status.shm_perm.mode & 0777) == 0700) {
    shmctl(segment, IPC_RMID, nullptr);
  }
}

}  // namespace hwtrace::capture::soft
