#pragma once

#include <string>
#include <string_view>

#include "support/workspace.h"

// Debian's kernel in QEMU, with software emulation and no network; see tests/rig. A boot takes
// seconds, and the first one downloads the kernel, so these belong in `Full` suites.
namespace hwtrace::test {

// Holds `vmlinux`, `vmlinuz`, `initramfs.cpio` and `headers`: $HWTRACE_RIG, or `rig` in the build
// folder. The first call fills it.
std::filesystem::path rig_dir();

// Runs a busybox script as root in a new guest. It starts in the workspace, which it can write, and
// has the built hwtrace, busybox and the host's /usr/bin in PATH, in that order. It can `modprobe`
// replay_pt, kvm-amd, virtio_console and xen-privcmd.
Outcome run_in_guest(const Workspace& workspace, std::string_view script,
                     std::string_view qemu_options = "");

// The QEMU command that does the same, for a test that starts it in its own way. The guest leaves
// `out`, `err`, `status` and `console` in the workspace's folder `.guest`.
std::string guest_command(const Workspace& workspace, std::string_view script,
                          std::string_view kernel_arguments = "");

}  // namespace hwtrace::test
