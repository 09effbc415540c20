#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "hwtrace/event.h"
#include "hwtrace/export.h"
#include "hwtrace/read_options.h"

namespace hwtrace {

// What to do with a recording that holds sideband or samples only.
enum class WithoutTrace : std::uint8_t { refuse, accept };

// An open recording and the code that it ran. Safe to read from several threads.
class HWTRACE_API Trace {
 public:
  struct State;

  // Recognises the kind of `path` from its content. "-" is standard input.
  static Trace open(const std::string& path, const OpenOptions& options = {},
                    WithoutTrace without_trace = WithoutTrace::refuse);
  // The same for a file's content, which must outlive the result.
  static Trace open(Bytes content, const OpenOptions& options = {});

  explicit Trace(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  // What is wrong with the file though it opened, one line each.
  std::vector<std::string> warnings() const;
  // The files that it was read from, and the programs and libraries that it names.
  std::vector<std::string> files() const;

  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

struct Query : DecodeOptions {
  // Gets the part of the work that is done, from 0 to 1, from one thread at a time.
  std::function<void(double)> progress;
};

// The gaps that share a cause.
struct HWTRACE_API GapTotal {
  GapReason reason = GapReason::none;
  std::uint64_t count = 0;
  Address address = no_address;  // the lowest at which one began
  std::string advice;            // the cause and its fix; printable

  std::string text() const;  // all of it, in one line
};

// What the reader of an answer must know about it.
struct Findings {
  bool decoded = true;  // false if not one instruction could be decoded
  std::vector<GapTotal> gaps;
  std::vector<std::string> notes;  // printable
};

}  // namespace hwtrace
