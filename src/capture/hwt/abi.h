#pragma once

#include <array>
#include <cstdint>

// The interface of FreeBSD 15's hwt(4) on 64-bit machines. It is spelt out here so that the source
// builds, and is tested, where <sys/hwt.h> is missing.
namespace hwtrace::capture::hwt {

inline constexpr const char* device_path = "/dev/hwt";
inline constexpr std::uint64_t page_size = 4096;
inline constexpr int max_records_per_call = 1024;

enum class Mode : std::int32_t { thread = 1, cpu = 2 };

using CpuSet = std::array<std::uint64_t, 16>;

struct alignas(16) Alloc {
  std::uint64_t buffer_size = 0;
  Mode mode = Mode::thread;
  std::int32_t pid = 0;
  const CpuSet* cpus = nullptr;
  std::uint64_t cpus_size = 0;
  const char* backend = nullptr;
  std::int32_t* ident = nullptr;
  std::int32_t kqueue = -1;
};

struct alignas(16) NoArguments {
  std::int32_t reserved = 0;
};

enum class RecordType : std::int32_t {
  mmap,
  munmap,
  executable,
  kernel,
  thread_create,
  thread_name,
  buffer
};

struct alignas(16) Record {
  struct Image {
    std::array<char, 1024> path;
    std::uint64_t address;
    std::uint64_t base;
  };
  struct Position {
    std::int32_t index;
    std::int32_t page;
    std::uint64_t offset;
  };

  RecordType type;
  union {
    Image image;
    Position position;
    std::int32_t thread_index;
  };
};

struct alignas(16) RecordGet {
  Record* records = nullptr;
  std::int32_t* count = nullptr;
  std::int32_t wait = 0;
};

struct alignas(16) PositionGet {
  std::int32_t* page = nullptr;
  std::uint64_t* offset = nullptr;
  std::uint64_t* data = nullptr;
};

struct alignas(16) SetConfig {
  std::int32_t pause_on_mmap = 0;
  const void* config = nullptr;
  std::uint64_t size = 0;
  std::int32_t version = 0;
};

// _IOW(0x42, number, T)
template <typename T>
constexpr unsigned long request(unsigned number) {
  return 0x80000000UL | sizeof(T) << 16 | 0x42 << 8 | number;
}

// STOP and SVC_BUF are left out: the pt backend has no handler for them, and the kernel panics.
inline constexpr unsigned long alloc_request = request<Alloc>(0);
inline constexpr unsigned long start_request = request<NoArguments>(1);
inline constexpr unsigned long record_get_request = request<RecordGet>(3);
inline constexpr unsigned long position_get_request = request<PositionGet>(4);
inline constexpr unsigned long set_config_request = request<SetConfig>(5);

struct PtConfig {
  std::uint64_t rtit_ctl = 0;
  std::uint64_t cr3 = 0;
  std::int32_t range_count = 0;
  std::array<std::uint64_t, 4> ranges{};  // first, last, first, last
  std::array<std::uint32_t, 3> periods{};
};

// The ETMv4 registers of the coresight backend, with those that stay zero as filler.
struct EtmConfig {
  std::array<std::uint32_t, 2> before_configuration{};
  std::uint32_t configuration = 0;  // TRCCONFIGR
  std::array<std::uint32_t, 4> before_sync_period{};
  std::uint32_t sync_period = 0;  // TRCSYNCPR
  std::array<std::uint32_t, 2> before_view{};
  std::uint32_t view = 0;         // TRCVICTLR
  std::uint32_t view_ranges = 0;  // TRCVIIECTLR
  std::array<std::uint32_t, 82> before_addresses{};
  std::array<std::uint64_t, 16> addresses{};       // TRCACVRn
  std::array<std::uint64_t, 16> address_access{};  // TRCACATRn
  std::array<std::uint64_t, 23> rest{};
};

}  // namespace hwtrace::capture::hwt
