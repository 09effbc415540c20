#include "cli/delivery.h"

#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "cli/values.h"

namespace hwtrace::cli {
namespace {

std::string environment_value(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

bool is_smart_terminal(int descriptor) {
  return ::isatty(descriptor) != 0 && environment_value("TERM") != "dumb";
}

// Shows on a terminal how far long work has come.
class ProgressLine {
 public:
  ~ProgressLine() { end(); }

  void show(double done) {
    const std::lock_guard lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (!wanted_ || now < next_) return;
    next_ = now + std::chrono::milliseconds(100);
    fmt::print(stderr, "\rhwtrace: decoding {:3.0f}%", 100 * done);
    shown_ = true;
  }

  void end() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(shown_, false)) std::fputs("\r\x1b[K", stderr);
    wanted_ = false;
  }

 private:
  std::mutex mutex_;
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  bool wanted_ = is_smart_terminal(STDERR_FILENO);
  bool shown_ = false;
};

// Starts the pager when there is something to show, and waits for the user to leave it.
class TerminalOutput : public Output {
 public:
  TerminalOutput(bool paged, ProgressLine& progress) : paged_(paged), progress_(progress) {}

  ~TerminalOutput() override {
    if (pager_ == nullptr) return;
    std::signal(SIGINT, SIG_IGN);  // the pager has the keyboard
    ::pclose(pager_);
  }

  void write(std::string_view bytes) override {
    if (bytes.empty()) return;
    if (!screen_) start();
    screen_->write(bytes);
  }

 private:
  void start() {
    progress_.end();
    std::string pager = environment_value("PAGER", "if type less; then less >&3; else cat >&3; fi");
    if (paged_ && !pager.empty()) {
      if (std::getenv("PAGER") == nullptr) pager += " 3>&1 >/dev/null 2>&1";
      ::setenv("LESS", "FRSX", 0);
      pager_ = ::popen(pager.c_str(), "w");
    }
    screen_ = descriptor_output(pager_ != nullptr ? ::fileno(pager_) : STDOUT_FILENO, "the screen");
  }

  bool paged_;
  ProgressLine& progress_;
  std::FILE* pager_ = nullptr;
  std::unique_ptr<Output> screen_;
};

// A perf.data, or Intel PT: in any of its forms, a sync point comes early.
bool holds_recording(const std::string& path) {
  std::string start(1 << 20, '\0');
  std::ifstream(path).read(start.data(), static_cast<std::streamsize>(start.size()));
  constexpr std::string_view sync_point =
      "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
  return start.starts_with("PERFILE2") || start.contains(sync_point);
}

bool replaces_a_file(const Delivery& delivery) {
  std::error_code ignored;
  return delivery.path != "-" && std::filesystem::is_regular_file(delivery.path, ignored);
}

std::unique_ptr<Output> open_destination(const Delivery& delivery, ProgressLine& progress) {
  std::unique_ptr<Output> out;
  bool colour = false;
  if (!delivery.path.empty() && delivery.path != "-") {
    out = file_output(delivery.path);
  } else if (::isatty(STDOUT_FILENO) == 0) {
    out = descriptor_output(STDOUT_FILENO, "standard output");
  } else {
    if (delivery.binary) fail_usage("this output is not for a terminal; name a file with -o");
    const bool smart = is_smart_terminal(STDOUT_FILENO);
    out = std::make_unique<TerminalOutput>(delivery.pager && smart, progress);
    colour = smart && environment_value("NO_COLOR").empty();
  }
  out->colour = delivery.colour.value_or(colour);
  return out;
}

void print_findings(const Findings& findings) {
  constexpr std::size_t most_causes = 10;
  for (const std::string& note : findings.notes) fmt::print(stderr, "hwtrace: {}\n", note);
  std::uint64_t unlisted = 0;
  for (std::size_t i = 0; i < findings.gaps.size(); ++i) {
    if (i < most_causes) {
      fmt::print(stderr, "hwtrace: {}\n", findings.gaps[i].text());
    } else {
      unlisted += findings.gaps[i].count;
    }
  }
  if (unlisted != 0) {
    fmt::print(stderr, "hwtrace: {} more gaps; 'hwtrace flow --events' shows each\n", unlisted);
  }
}

}  // namespace

void add_delivery_options(Command& command, Delivery& delivery) {
  command.options.insert(
      command.options.end(),
      {text_option("-o,--output", "FILE", "Write to FILE, whole or not at all", delivery.path),
       flag_option("--strict", "Exit with 3 if the trace has any gap", delivery.strict),
       choice_option<std::optional<bool>>(
           "--color", "Default: on a terminal, unless NO_COLOR is set", delivery.colour,
           {{"auto", std::nullopt}, {"always", true}, {"never", false}}),
       flag_option("--no-pager", "Do not page on a terminal", delivery.pager, false)});
}

void refuse_to_overwrite(const Delivery& delivery, const std::vector<std::string>& inputs) {
  if (!replaces_a_file(delivery)) return;
  std::error_code ignored;
  for (const std::string& input : inputs) {
    if (std::filesystem::equivalent(delivery.path, input == "-" ? "/dev/stdin" : input, ignored)) {
      fail_usage("-o {} would overwrite an input; choose another name", printable(delivery.path));
    }
  }
}

int deliver(const Delivery& delivery, const std::vector<std::string>& inputs,
            const std::function<Findings(Output&, const Progress&)>& answer) {
  refuse_to_overwrite(delivery, inputs);
  if (replaces_a_file(delivery) && holds_recording(delivery.path)) {
    fail_usage("-o {} would overwrite a recording; choose another name", printable(delivery.path));
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  Findings findings;
  try {
    ProgressLine progress;
    const std::unique_ptr<Output> out = open_destination(delivery, progress);
    findings = answer(*out, [&](double done) { progress.show(done); });
    if (findings.decoded) out->commit();
  } catch (const OutputClosed&) {
    return 0;
  }
  if (!findings.decoded) {
    const std::string cause = findings.gaps.empty()
                                  ? "the trace, or the part that was selected, is empty"
                                  : findings.gaps.front().text();
    if (!findings.gaps.empty()) findings.gaps.erase(findings.gaps.begin());
    print_findings(findings);
    fail("no instruction could be decoded: {}", cause);
  }
  print_findings(findings);
  return delivery.strict && !findings.gaps.empty() ? 3 : 0;
}

}  // namespace hwtrace::cli
