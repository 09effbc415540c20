#pragma once

#include <optional>

#include "cli/command.h"
#include "hwtrace/output.h"
#include "hwtrace/trace.h"

namespace hwtrace::cli {

// How an answer reaches the user.
struct Delivery {
  std::string path;  // none, or "-": standard output
  std::optional<bool> colour;
  bool pager = true;
  bool strict = false;
  bool binary = false;  // the answer is no text, so not for a terminal
};

// -o, --strict, --color and --no-pager.
void add_delivery_options(Command& command, Delivery& delivery);

// Throws a UsageError if the answer would replace one of `inputs`.
void refuse_to_overwrite(const Delivery& delivery, const std::vector<std::string>& inputs);

using Progress = std::function<void(double)>;

// Runs `answer`, prints its findings on standard error, and returns the exit status.
// Refuses to write over a recording, or any of `inputs`.
int deliver(const Delivery& delivery, const std::vector<std::string>& inputs,
            const std::function<Findings(Output&, const Progress&)>& answer);

}  // namespace hwtrace::cli
