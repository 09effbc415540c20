#include "base/units.h"

#include <fmt/core.h>

namespace hwtrace {

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; value >= 999.95; ++prefix) value /= 1000;
  return fmt::format("{:.1f} {}B", value, *prefix);
}

std::string size_option_text(std::uint64_t bytes) {
  for (const auto& [shift, suffix] : {std::pair(30, 'G'), std::pair(20, 'M'), std::pair(10, 'K')}) {
    if (bytes != 0 && bytes >> shift << shift == bytes)
      return fmt::format("{}{}", bytes >> shift, suffix);
  }
  return std::to_string(bytes);
}

}  // namespace hwtrace
