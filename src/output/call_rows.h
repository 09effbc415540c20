#pragma once

#include <memory>

#include "analysis/call_list.h"
#include "output/ordered_text.h"

namespace hwtrace::output {

// Prints chunks of calls. One for each thread that prints.
class CallPrinter {
 public:
  virtual ~CallPrinter() = default;

  virtual analysis::CallDetails details() const = 0;
  // `previous` is the owner of the last row that is printed before these, by whichever printer.
  virtual void print(const analysis::CallReader& reader, const analysis::CallChunk& chunk,
                     analysis::CallOwner previous, OrderedText& to) = 0;
};

inline bool is_printed(const analysis::CallRow& row, const CallsOptions& options) {
  return row.kind == analysis::CallRow::Kind::gap ||
         (row.kind == analysis::CallRow::Kind::shown && row.end.duration >= options.min_duration);
}

// `options` must outlive it.
std::unique_ptr<CallPrinter> make_call_printer(const CallsOptions& options, bool colour,
                                               bool timed);

}  // namespace hwtrace::output
