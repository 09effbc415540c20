#pragma once

#include <optional>

#include "support/workspace.h"

namespace hwtrace::test {

// The folder build/NAME, into which conda-forge's `packages` are installed on first use.
// Nothing if there is no micromamba to install them with.
inline std::optional<std::string> conda_prefix(const Workspace& workspace, const std::string& name,
                                               const std::string& packages) {
  std::string prefix = shell_quoted((build_dir() / name).string());
  if (workspace.run("[ -d " + prefix + " ] || command -v micromamba").status != 0)
    return std::nullopt;
  workspace.output_of("exec 9>" + prefix + ".lock; flock 9; [ -d " + prefix +
                      " ] || micromamba create -qy -p " + prefix + " -c conda-forge " + packages);
  return prefix;
}

}  // namespace hwtrace::test
