#include "base/paths.h"

#include <deque>
#include <filesystem>

namespace hwtrace {

std::optional<std::string> resolve_under(const std::string& root, const std::string& path) {
  namespace fs = std::filesystem;
  constexpr int max_symbolic_links = 40;
  const fs::path whole(path);
  std::deque<fs::path> pending(whole.begin(), whole.end());
  fs::path done;
  std::error_code error;
  for (int links = 0; !pending.empty();) {
    const fs::path name = std::move(pending.front());
    pending.pop_front();
    if (name.has_root_directory()) {
      done.clear();
    } else if (name == "..") {
      done = done.parent_path();
    } else if (name != "." && !name.empty()) {
      const fs::file_status status = fs::symlink_status(root / done / name, error);
      if (error) return std::nullopt;
      if (!fs::is_symlink(status)) {
        done /= name;
        continue;
      }
      const fs::path target = fs::read_symlink(root / done / name, error);
      if (error || ++links > max_symbolic_links) return std::nullopt;
      pending.insert(pending.begin(), target.begin(), target.end());
    }
  }
  return root / done;
}

}  // namespace hwtrace
