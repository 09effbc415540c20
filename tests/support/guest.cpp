#include "support/guest.h"

#include <fmt/core.h>

#include <cstdlib>

namespace hwtrace::test {
namespace {

std::string rig_script(std::string_view name) {
  return shell_quoted((source_dir() / "tests/rig" / name).string());
}

}  // namespace

std::filesystem::path rig_dir() {
  static const std::filesystem::path folder = [] {
    const char* chosen = std::getenv("HWTRACE_RIG");
    std::filesystem::path path = chosen != nullptr ? chosen : build_dir() / "rig";
    Workspace().output_of(rig_script("prepare") + " " + shell_quoted(path.string()));
    return path;
  }();
  return folder;
}

Outcome run_in_guest(const Workspace& workspace, std::string_view script,
                     std::string_view qemu_options) {
  return workspace.run(fmt::format("{} {} {} {}", rig_script("run"),
                                   shell_quoted(build_dir().string()), shell_quoted(script),
                                   qemu_options));
}

std::string guest_command(const Workspace& workspace, std::string_view script,
                          std::string_view kernel_arguments) {
  workspace.write(".guest/script", script);
  return lines_of(workspace.output_of(fmt::format(
      "KERNEL_ARGUMENTS={} {} {} . {}", shell_quoted(kernel_arguments), rig_script("qemu-command"),
      shell_quoted(rig_dir().string()), shell_quoted(build_dir().string()))))[0];
}

}  // namespace hwtrace::test
