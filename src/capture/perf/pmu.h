#pragma once

#include "capture/pt_hardware.h"

namespace hwtrace::capture::perf {

// The trace unit that the kernel offers, as sysfs describes it.
class TracePmu {
 public:
  // intel_pt or cs_etm; none if there is neither.
  static std::optional<TracePmu> find(System& system);

  const std::string& name() const { return name_; }
  std::uint32_t type() const { return type_; }
  bool is_coresight() const { return name_ == "cs_etm"; }
  unsigned address_ranges() const;

  // With the event's `config`. Throws for an option that the unit cannot honour.
  TraceFormat format(const RecordOptions& options, const std::vector<std::int32_t>& cpus,
                     std::uint64_t ring_size) const;

 private:
  TracePmu(System& system, std::string name, std::uint32_t type)
      : system_(&system), name_(std::move(name)), type_(type) {}

  std::string path(std::string_view file) const;
  std::uint64_t hex_value(std::string_view file) const;
  PtCapabilities pt_capabilities() const;
  TraceFormat coresight_format(const RecordOptions& options,
                               const std::vector<std::int32_t>& cpus) const;
  std::vector<std::uint64_t> coresight_unit(std::int32_t cpu, std::uint64_t config) const;

  System* system_;
  std::string name_;
  std::uint32_t type_;
};

}  // namespace hwtrace::capture::perf
