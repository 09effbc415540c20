#include "capture/guest/kvm_host.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "base/fail.h"

namespace hwtrace::capture::guest {
namespace {

namespace fs = std::filesystem;

constexpr int looks_at_system_calls = 50;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

std::string first_line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

template <typename T>
std::optional<T> number_in(const fs::path& file) {
  T value{};
  return std::ifstream(file) >> value ? std::optional(value) : std::nullopt;
}

int number_of(const fs::path& entry) { return std::atoi(entry.filename().c_str()); }

// Looks in three places, since each can be missing.
class VcpuSearch {
 public:
  VcpuSearch(std::int32_t pid, const HostPaths& paths)
      : process_(fs::path(paths.proc) / std::to_string(pid)),
        debugfs_(fs::path(paths.sys) / "kernel/debug/kvm") {
    for (const fs::path& descriptor : entries_of(process_ / "fd")) {
      std::error_code gone;
      int id = 0;
      if (std::sscanf(fs::read_symlink(descriptor, gone).c_str(), "anon_inode:kvm-vcpu:%d", &id) ==
          1) {
        ids_[number_of(descriptor)] = id;
        vcpus_[id];
      }
    }
    // KVM's ids are APIC ids, which can have holes; a guest numbers its CPUs in their order.
    for (std::int32_t index = 0; auto& [id, vcpu] : vcpus_) vcpu.vcpu = index++;
  }

  bool complete() const {
    return std::ranges::all_of(vcpus_, [](const auto& entry) { return entry.second.tid != 0; });
  }

  std::vector<VcpuThread> result() const {
    std::vector<VcpuThread> all;
    all.reserve(vcpus_.size());
    for (const auto& [id, vcpu] : vcpus_) all.push_back(vcpu);
    return all;
  }

  // A machine's folder is named after the thread that made it.
  void read_debugfs() {
    for (const fs::path& machine : entries_of(debugfs_)) {
      if (!is_own_thread(number_of(machine))) continue;
      for (auto& [id, vcpu] : vcpus_) read_vcpu_folder(machine / fmt::format("vcpu{}", id), vcpu);
    }
  }

  // As QEMU, Firecracker, crosvm and Cloud Hypervisor name them.
  void read_thread_names() {
    for (const fs::path& thread : entries_of(process_ / "task")) {
      const std::string name = first_line_of(thread / "comm");
      for (auto& [id, vcpu] : vcpus_) {
        for (const char* pattern : {"CPU {}/KVM", "fc_vcpu {}", "crosvm_vcpu{}", "vcpu{}"}) {
          if (vcpu.tid == 0 && name == fmt::format(fmt::runtime(pattern), vcpu.vcpu)) {
            vcpu.tid = number_of(thread);
          }
        }
      }
    }
  }

  // A vCPU that is halted at this moment shows its thread inside ioctl(fd, KVM_RUN).
  void read_system_calls() {
    for (const fs::path& thread : entries_of(process_ / "task")) {
      unsigned descriptor = 0;
      unsigned request = 0;
      std::sscanf(first_line_of(thread / "syscall").c_str(), "%*d %x %x", &descriptor, &request);
      const auto id = ids_.find(static_cast<int>(descriptor));
      if (request == 0xae80 && id != ids_.end()) vcpus_[id->second].tid = number_of(thread);
    }
  }

 private:
  bool is_own_thread(int tid) const {
    std::error_code missing;
    return fs::exists(process_ / "task" / std::to_string(tid), missing);
  }

  void read_vcpu_folder(const fs::path& folder, VcpuThread& vcpu) const {
    if (const int tid = number_in<int>(folder / "pid").value_or(0); is_own_thread(tid)) {
      vcpu.tid = tid;
    }
    const auto offset = number_in<std::int64_t>(folder / "tsc-offset");
    if (!offset) return;
    GuestClock clock{*offset};
    const auto ratio = number_in<std::uint64_t>(folder / "tsc-scaling-ratio");
    const auto bits = number_in<unsigned>(folder / "tsc-scaling-ratio-frac-bits");
    if (ratio > 0 && bits && *bits < 64) clock = {*offset, *ratio, *bits};
    vcpu.clock = clock;
  }

  fs::path process_;
  fs::path debugfs_;
  std::map<int, int> ids_;           // by descriptor
  std::map<int, VcpuThread> vcpus_;  // by id
};

}  // namespace

pt::KvmMode kvm_mode(const HostPaths& paths) {
  // Kernels that have only System mode lack the file.
  return number_in<int>(paths.sys + "/module/kvm_intel/parameters/pt_mode") == 1
             ? pt::KvmMode::host_guest
             : pt::KvmMode::system;
}

std::string describe(pt::KvmMode mode) {
  if (mode == pt::KvmMode::system) {
    return "KVM is in System mode: the host traces its guests too, and they cannot trace "
           "themselves";
  }
  return "KVM is in Host/Guest mode: the host traces only its own side, and each guest can trace "
         "itself; record in both and join them with --guest, or load kvm_intel with pt_mode=0";
}

std::vector<VcpuThread> find_vcpus(std::int32_t pid, const HostPaths& paths) {
  VcpuSearch search(pid, paths);
  if (search.result().empty()) {
    fail("process {} runs no KVM guest; for QEMU's emulation use record --source qemu -- COMMAND",
         pid);
  }
  search.read_debugfs();
  search.read_thread_names();
  for (int look = 0; look < looks_at_system_calls && !search.complete(); ++look) {
    search.read_system_calls();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (!search.complete()) {
    fail(
        "cannot tell which threads of process {} run its vCPUs; run hwtrace as root with debugfs "
        "mounted, or start QEMU with -name NAME,debug-threads=on",
        pid);
  }
  return search.result();
}

}  // namespace hwtrace::capture::guest
