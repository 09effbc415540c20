#pragma once

#include <string_view>

namespace hwtrace {

// Waits for room, even on a descriptor that does not block. False, with errno set, if it fails.
[[nodiscard]] bool write_all(int descriptor, std::string_view bytes);

}  // namespace hwtrace
