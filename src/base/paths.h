#pragma once

#include <optional>
#include <string>

namespace hwtrace {

// Where `path` leads if `root` is taken as "/": neither ".." nor a symbolic link leaves `root`.
// Nothing if there is no such file.
std::optional<std::string> resolve_under(const std::string& root, const std::string& path);

}  // namespace hwtrace
