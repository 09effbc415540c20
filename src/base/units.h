#pragma once

#include <cstdint>
#include <string>

namespace hwtrace {

std::string size_text(std::uint64_t bytes);         // for people: "812 B", "12.3 MB"
std::string size_option_text(std::uint64_t bytes);  // exact, as an option takes it: "64K"

}  // namespace hwtrace
