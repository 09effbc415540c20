#pragma once

#include <string>
#include <vector>

#include "capture/system.h"

namespace hwtrace::capture::simple_pt {

inline constexpr const char* simple_pt_device = "/dev/simple-pt";
inline constexpr const char* parameter_folder = "/sys/module/simple_pt/parameters/";

enum Request : std::uint16_t { set_cpu = 9901, get_size = 9902, get_offset = 9903 };

// Parameters and their values, in the order in which to write them.
using Settings = std::vector<std::pair<std::string, std::string>>;

// The value of each parameter that affects a trace when nothing is asked for.
Settings plain_settings();

// The simple-pt kernel module. Its parameters are shared by all users, and stay as they are left.
class Driver {
 public:
  // Keeps other hwtrace sessions away until it is destroyed.
  explicit Driver(System& system);

  std::string get(const std::string& parameter) const;
  void set(const std::string& parameter, const std::string& value) const;
  bool is_tracing() const { return get("start") != "0"; }

  // The present values of the plain_settings().
  Settings settings() const;
  // Writes those that differ, so that a parameter which this CPU lacks is left alone.
  void apply(const Settings& settings) const;

  struct Ring {
    std::int32_t cpu = 0;
    DeviceMemory memory;
  };
  // None if the CPU is offline.
  std::optional<Ring> map(std::int32_t cpu) const;
  // Only while tracing is off.
  std::uint64_t offset(std::int32_t cpu) const;

 private:
  System& system_;
  UniqueFd device_;
};

}  // namespace hwtrace::capture::simple_pt
