#pragma once

#include <string>
#include <vector>

namespace hwtrace::capture::qemu {

inline constexpr const char* default_program = "qemu-system-x86_64";

// The user's command, which runs QEMU itself or through a wrapper such as `timeout`.
class CommandLine {
 public:
  // Throws, with the cause, if the plugin cannot trace it.
  explicit CommandLine(std::vector<std::string> words);

  const std::vector<std::string>& words() const { return words_; }
  // With one dash or two, as QEMU takes them.
  bool has_option(std::string_view name) const;

  void add_plugin(int socket);
  // Gives the guest the virtio port that hwtrace-agent looks for.
  void add_agent_port(int socket);

 private:
  void check_accelerator() const;

  std::vector<std::string> words_;
  std::size_t program_ = 0;
};

// "7.2.22"; throws for a program that is not a QEMU that the plugin suits.
std::string supported_version(const std::string& program);
// Throws if the plugin is not where this program was built or installed.
std::string plugin_path();

}  // namespace hwtrace::capture::qemu
