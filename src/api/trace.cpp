#include <set>

#include "api/trace_state.h"
#include "base/fail.h"
#include "hwtrace/output.h"

namespace hwtrace {
namespace {

// Messages can quote a recording, so they are made safe for a terminal.
template <typename Open>
Trace open_with(const OpenOptions& options, WithoutTrace without_trace, Open open) try {
  recording::Recording recording = open();
  for (const GuestFile& guest : options.guests) add_guest(recording, guest);
  if (recording.streams.empty() && without_trace == WithoutTrace::refuse) {
    const std::string warning = recording.warnings.empty() ? "" : recording.warnings.front() + "; ";
    fail("{}{} has no trace: {}", warning, recording.name, recording.why_no_trace);
  }
  return Trace(std::make_shared<const Trace::State>(std::move(recording), options.code));
} catch (const UsageError& error) {
  throw UsageError(printable(error.what()));
} catch (const Error& error) {
  throw Error(printable(error.what()));
}

}  // namespace

Trace Trace::open(const std::string& path, const OpenOptions& options, WithoutTrace without_trace) {
  return open_with(options, without_trace, [&] { return recording::open(path, options.trace); });
}

Trace Trace::open(Bytes content, const OpenOptions& options) {
  return open_with(options, WithoutTrace::refuse,
                   [&] { return recording::open(content, "the buffer", options.trace); });
}

std::vector<std::string> Trace::files() const {
  const recording::Recording& recording = state_->scene.recording();
  std::set<std::string_view> paths(recording.paths.begin(), recording.paths.end());
  for (const recording::Change& change : recording.changes) {
    const auto* mapping = std::get_if<recording::FileMapping>(&change.what);
    if (mapping != nullptr && mapping->path.starts_with('/')) paths.insert(mapping->path);
  }
  return {paths.begin(), paths.end()};
}

std::vector<std::string> Trace::warnings() const {
  std::vector<std::string> lines;
  for (const std::string& warning : state_->scene.recording().warnings)
    lines.push_back(printable(warning));
  return lines;
}

}  // namespace hwtrace
