#pragma once

#include <mutex>

#include "capture/system.h"
#include "hwtrace/source.h"
#include "pt/gate.h"
#include "support/workspace.h"

namespace hwtrace::test {

// A trace unit as a source has programmed it.
class StandInUnit {
 public:
  virtual ~StandInUnit() = default;

  // The process `pid` starts to run the file at `path`, mapped whole at `code`.
  virtual void run(std::int32_t pid, const std::string& path, AddressRange code) = 0;
  virtual std::uint64_t rtit_ctl() = 0;
  virtual std::vector<AddressRange> filters() { return {}; }
  // The source cannot look in between.
  virtual void emit(Bytes packets) = 0;
  virtual void exit() {}

  // Whether the source has left the driver as it found it.
  virtual bool is_released() = 0;
  // Calls that would harm a real system.
  virtual std::vector<std::string> violations() = 0;
};

// A ring with no regard for its reader.
struct HardwareRing {
  std::span<std::uint8_t> bytes;
  std::uint64_t written = 0;

  void write(Bytes packets) {
    for (const std::uint8_t byte : packets) bytes[written++ % bytes.size()] = byte;
  }
  std::uint64_t offset() const { return written % bytes.size(); }
};

// Memory that a source can map.
class SharedMemory {
 public:
  explicit SharedMemory(std::size_t size, std::uint8_t fill = 0);

  std::span<std::uint8_t> bytes() const { return {memory_.data(), memory_.bytes().size()}; }
  void* map(int protection) const;

 private:
  UniqueFd file_;
  capture::DeviceMemory memory_;
};

// A machine with an Intel PT unit, whose files are those under a folder of its own.
class StandInSystem : public capture::System {
 public:
  StandInSystem();

  UniqueFd open(const std::string& path, int flags) override;
  bool make_folder(const std::string& path) override;
  bool remove(const std::string& path) override;
  std::vector<std::int32_t> processes() override { return {}; }
  std::array<std::uint32_t, 4> cpuid(unsigned leaf, unsigned subleaf) override;

  void put(const std::string& path, const std::string& text);
  std::string real(const std::string& path) const { return root_.path().string() + path; }

  bool has_pt = true;
  unsigned address_ranges = 2;
  std::vector<std::string> broken_rules;
  std::recursive_mutex mutex;

 protected:
  static int refuse(int error);

 private:
  Workspace root_;
};

inline constexpr std::uint32_t stand_in_mtc_periods = 0x249;
inline constexpr std::uint32_t stand_in_cyc_thresholds = 0x3fff;
inline constexpr std::uint32_t stand_in_psb_periods = 0x3f;

}  // namespace hwtrace::test
