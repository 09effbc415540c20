#include "capture/qemu/command_line.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/fail.h"
#include "capture/guest/agent_protocol.h"
#include "capture/launch.h"

namespace hwtrace::capture::qemu {
namespace {

constexpr std::string_view plugin_name = "hwtrace-qemu.so";

bool names_qemu(std::string_view word) {
  const std::string_view name = word.substr(word.rfind('/') + 1);
  return name.starts_with("qemu-system-") || name == "qemu-kvm" || name == "kvm";
}

bool is_option(std::string_view word, std::string_view name) {
  return word.starts_with('-') && word.substr(word.starts_with("--") ? 2 : 1) == name;
}

// The accelerator that QEMU tries first, if this option chooses one.
std::string_view accelerator_of(std::string_view option, std::string_view value) {
  if (is_option(option, "enable-kvm")) return "kvm";
  const std::size_t key = value.find("accel=");
  if (key != std::string_view::npos) value.remove_prefix(key + 6);
  const bool is_machine = is_option(option, "machine") || is_option(option, "M");
  if (!is_option(option, "accel") && !(is_machine && key != std::string_view::npos)) return {};
  return value.substr(0, value.find_first_of(",:"));
}

std::string first_line_of_output(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  Launch launch(command, [&] { ::dup2(ends[1], STDOUT_FILENO); });
  writer.reset();
  launch.release();
  launch.check_exec();
  std::string text;
  std::array<char, 256> part{};
  for (ssize_t size = 0; (size = ::read(reader.get(), part.data(), part.size())) > 0;) {
    text.append(part.data(), size);
  }
  ::waitpid(launch.pid(), nullptr, 0);
  return text.substr(0, text.find('\n'));
}

// In QEMU's options a comma is written twice.
std::string with_commas_doubled(std::string_view text) {
  std::string doubled;
  for (const char c : text) doubled.append(c == ',' ? 2 : 1, c);
  return doubled;
}

}  // namespace

CommandLine::CommandLine(std::vector<std::string> words) : words_(std::move(words)) {
  program_ = std::ranges::find_if(words_, names_qemu) - words_.begin();
  if (program_ == words_.size()) {
    fail_usage("the qemu source needs QEMU's own command line: record --source qemu -- {} ARGS...",
               default_program);
  }
  const std::string& program = words_[program_];
  check_accelerator();
  if (!program.substr(program.rfind('/') + 1).contains("x86_64")) {
    fail("the qemu source cannot trace {}; use {}, which also runs 16 and 32-bit guests", program,
         default_program);
  }
  supported_version(program);
}

void CommandLine::check_accelerator() const {
  std::string_view accelerator = words_[program_].ends_with("kvm") ? "kvm" : "";
  for (std::size_t i = program_ + 1; i < words_.size() && accelerator.empty(); ++i) {
    accelerator =
        accelerator_of(words_[i], i + 1 < words_.size() ? std::string_view(words_[i + 1]) : "");
  }
  if (accelerator.empty() || accelerator == "tcg") return;
  fail(
      "the qemu source cannot trace under {} acceleration; use -accel tcg, or on a host with Intel "
      "PT start the guest and use record --vm PID",
      accelerator == "kvm" ? "KVM" : accelerator);
}

bool CommandLine::has_option(std::string_view name) const {
  return std::any_of(words_.begin() + program_, words_.end(),
                     [&](const std::string& word) { return is_option(word, name); });
}

void CommandLine::add_plugin(int socket) {
  words_.insert(words_.end(), {"-plugin", fmt::format("file={},fd={}",
                                                      with_commas_doubled(plugin_path()), socket)});
}

// These come last, so that the user's devices keep their PCI addresses.
void CommandLine::add_agent_port(int socket) {
  words_.insert(words_.end(),
                {"-chardev", fmt::format("socket,id=hwtrace,fd={}", socket),  //
                 "-device", "virtio-serial,id=hwtrace-bus",                   //
                 "-device",
                 fmt::format("virtserialport,bus=hwtrace-bus.0,chardev=hwtrace,name={}",
                             guest::agent_port_name)});
}

std::string supported_version(const std::string& program) {
  constexpr std::string_view lead = "QEMU emulator version ";
  const std::string line = first_line_of_output({program, "--version"});
  if (!line.starts_with(lead)) fail("{} --version does not answer as QEMU does", program);
  std::string version = line.substr(lead.size(), line.find(' ', lead.size()) - lead.size());
  if (!version.starts_with("7.2.")) {
    fail("QEMU {} is not supported; the qemu source needs QEMU 7.2, as in Debian 12", version);
  }
  return version;
}

std::string plugin_path() {
  namespace fs = std::filesystem;
  Dl_info library{};
  ::dladdr(plugin_name.data(), &library);
  std::error_code ignored;
  const fs::path command_folder = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  std::vector<fs::path> folders = {command_folder, command_folder / PLUGIN_FROM_COMMAND};
  if (const fs::path file = library.dli_fname; file.is_absolute()) {
    folders.push_back(file.parent_path() / "hwtrace");
  }
  for (const fs::path& folder : folders) {
    if (fs::exists(folder / plugin_name, ignored)) return (folder / plugin_name).lexically_normal();
  }
  fail("the QEMU plugin {} is missing from {}; install hwtrace again", plugin_name,
       folders[1].lexically_normal().string());
}

}  // namespace hwtrace::capture::qemu
