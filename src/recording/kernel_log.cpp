// The base64 dump that simple-pt prints on a panic, in a log as any tool saved it.

#include <algorithm>
#include <boost/beast/core/detail/base64.hpp>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "pt/sync.h"
#include "recording/readers.h"

namespace hwtrace::recording {
namespace {

namespace base64 = boost::beast::detail::base64;

constexpr std::string_view no_break_space = "\u00a0";  // as in a log copied from a web page
constexpr std::size_t full_line_size = 76;
constexpr std::size_t full_line_bytes = 57;
// The start line gives the write position less the size of a PSB.
constexpr std::uint64_t start_line_shortfall = 16;

bool is_base64_letter(char letter) {
  return letter == '=' || base64::get_inverse()[static_cast<unsigned char>(letter)] != -1;
}

// What the kernel printed, from a line of any console, of syslog, or of journalctl in any form.
std::string message_of(std::string_view line) {
  if (const std::size_t key = line.find("\"MESSAGE\""); key != std::string_view::npos) {
    line.remove_prefix(std::min(line.find('"', key + 9), line.size() - 1) + 1);
    std::string message(line.substr(0, line.find('"')));
    std::erase(message, '\\');
    return message;
  }
  if (line.starts_with("MESSAGE=")) return std::string(line.substr(8));
  // The other fields of a journal export.
  const std::size_t name_size = line.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
  if (name_size < line.size() && line[name_size] == '=' &&
      line.find_first_not_of('=', name_size) != std::string_view::npos) {
    return {};
  }
  std::string message;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line.substr(i).starts_with("\x1b[")) {
      i = std::min(line.find_first_not_of("0123456789;", i + 2), line.size());
    } else if (line.substr(i).starts_with(no_break_space)) {
      message += ' ';
      ++i;
    } else {
      message += line[i];
    }
  }
  return message;
}

// The base64 that ends a message, unless it is only the last word of a sentence.
std::string_view payload_of(std::string_view message) {
  const auto start = std::find_if_not(message.rbegin(), message.rend(), is_base64_letter).base();
  const std::string_view word(start, message.end());
  if (word.size() == full_line_size) return word;
  const std::string_view before = trimmed({message.begin(), start});
  const bool stands_alone = before.empty() || std::string_view("]>:;").contains(before.back());
  return stands_alone && word.size() < full_line_size && word.size() % 4 == 0 ? word : "";
}

void append_decoded(std::string& bytes, std::string_view text) {
  const std::size_t size = bytes.size();
  bytes.resize(size + base64::decoded_size(text.size()));
  bytes.resize(size + base64::decode(&bytes[size], text.data(), text.size()).first);
}

std::optional<std::uint64_t> number_after(std::string_view line, std::string_view label, int base) {
  while (!line.empty()) {
    if (take_word(line) == label) return number_from(take_word(line), base);
  }
  return std::nullopt;
}

class Dump {
 public:
  explicit Dump(std::string_view start_line)
      : write_position_(number_after(start_line, "off", 16)),
        cpu_(static_cast<std::uint16_t>(number_after(start_line, "cpu", 10).value_or(0))) {}

  void add(std::string_view payload) {
    if (payload.size() == full_line_size) {
      append_decoded(bytes_, payload);
      short_lines_.clear();
    } else if (!payload.empty()) {
      short_lines_.emplace_back(payload);
    }
  }

  // `first` is the ring offset that the end line gives, if there is one.
  void finish(Recording& recording, std::optional<std::uint64_t> first) {
    const std::uint64_t expected =
        first && write_position_ ? *write_position_ + start_line_shortfall - *first : 0;
    // Another message can look like the last, short line; only that has the right length.
    for (const std::string& line : short_lines_) {
      std::string tail;
      append_decoded(tail, line);
      if (tail.size() != expected % full_line_bytes) continue;
      bytes_ += tail;
      break;
    }
    const std::size_t size = bytes_.size();
    Rope trace(text_bytes(recording.keep(std::move(bytes_))));
    if (pt::find_psb(trace, 0) == size) return;
    Stream& stream = add_raw_stream(recording, std::move(trace), cpu_);
    if (!first) {
      stream.losses.push_back(size);
      recording.warnings.push_back(fmt::format(
          "the dump of CPU {} is cut short, so the last instructions before it are missing", cpu_));
    } else if (size != expected) {
      recording.warnings.push_back(fmt::format(
          "the dump of CPU {} has {} bytes where its first and last lines say {}; the log has lost "
          "or repeated lines",
          cpu_, size, expected));
    }
  }

 private:
  std::optional<std::uint64_t> write_position_;
  std::int32_t cpu_;
  std::string bytes_;
  std::vector<std::string> short_lines_;  // since the last full one
};

}  // namespace

bool read_kernel_log(Recording& recording, std::string_view log) {
  bool found = false;
  std::optional<Dump> dump;
  while (!log.empty()) {
    const std::string message = message_of(trimmed(take_line(log)));
    const std::string lower = lowercase(message);
    const bool starts = lower.contains("pt dump start");
    const bool ends = lower.contains("pt dump end");
    if (dump && (starts || ends)) {
      dump->finish(recording, ends ? number_after(lower, "end", 16) : std::nullopt);
      dump.reset();
    }
    if (dump) dump->add(payload_of(trimmed(message)));
    if (starts) dump.emplace(lower);
    found |= starts;
  }
  if (dump) dump->finish(recording, std::nullopt);
  recording.kind = "kernel log";
  if (recording.streams.empty()) {
    recording.why_no_trace =
        "its dump has no sync point (PSB); load simple-pt with a larger print_panic_psbs";
  }
  return found;
}

}  // namespace hwtrace::recording
