#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "hwtrace/error.h"

namespace hwtrace {

// The reader has gone, as `head` does when it has seen enough.
class HWTRACE_API OutputClosed : public Error {
 public:
  using Error::Error;
};

// Where an answer goes. Writers hand it large chunks, from one thread at a time.
class HWTRACE_API Output {
 public:
  virtual ~Output() = default;

  virtual void write(std::string_view bytes) = 0;
  // Call it once, after the last write.
  virtual void commit() {}

  bool colour = false;  // text for people may hold ANSI colours
};

class HWTRACE_API StringOutput final : public Output {
 public:
  void write(std::string_view bytes) override { text += bytes; }

  std::string text;
};

// Does not own `descriptor`. Ignore SIGPIPE to get OutputClosed for a closed pipe.
HWTRACE_API std::unique_ptr<Output> descriptor_output(int descriptor, std::string name);

// The file appears whole at commit(), or not at all. A device or a FIFO is written in place.
HWTRACE_API std::unique_ptr<Output> file_output(const std::string& path);

enum class Layout : std::uint8_t {
  text,  // for people
  tsv,   // tab-separated, with no header
  json,  // JSON Lines
};

struct RowFormat {
  Layout layout = Layout::text;
  std::vector<std::string> fields;  // none: the usual ones. Naming some turns text into tsv.

  bool for_people() const { return layout == Layout::text && fields.empty(); }
};

// `name` with control characters, backslashes and bytes that are not UTF-8 as C escapes.
HWTRACE_API std::string printable(std::string_view name);

}  // namespace hwtrace
