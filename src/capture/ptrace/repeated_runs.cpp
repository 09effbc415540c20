#include "capture/ptrace/repeated_runs.h"

#include <sys/wait.h>

#include "base/fail.h"
#include "capture/clock.h"
#include "capture/ptrace/tracer.h"
#include "capture/registry.h"

namespace hwtrace::capture {
namespace {

// A run that hangs writes trace until it is killed, and a JIT compiler writes code for ever.
constexpr std::size_t most_trace_bytes = 64 << 20;
constexpr std::size_t most_copied_bytes = 64 << 20;
constexpr unsigned most_messages = 10;
constexpr std::chrono::milliseconds poll_time(1);

SourceType source_for_copies(const std::vector<SourceType>& sources, RecordOptions options) {
  options = checked(options);
  options.command.clear();
  options.pid = getpid();
  return choose_source(sources, options).type;
}

std::optional<std::uint64_t> hash_of_code(const sideband::Record& record) {
  const std::hash<std::string_view> hash;
  if (const auto* mapping = std::get_if<sideband::Mapping>(&record.what)) {
    return hash(mapping->path) + mapping->start;
  }
  const auto* copy = std::get_if<sideband::Code>(&record.what);
  return copy ? std::optional(hash(as_text(copy->bytes)) + copy->start) : std::nullopt;
}

}  // namespace

class RepeatedRuns::MemoryBuffer final : public Buffer {
 public:
  void write(Bytes first, Bytes more) override {
    if (bytes.size() > most_trace_bytes) return;
    for (const Bytes part : {first, more}) bytes.append_range(part);
  }
  void mark_loss() override {}  // the decoder finds its way again at the next PSB
  void close() override {}

  std::int32_t pid = -1;
  std::vector<std::uint8_t> bytes;
};

RepeatedRuns::RepeatedRuns(RecordOptions options, const std::vector<SourceType>& sources,
                           std::function<void(const std::string&)> on_message)
    : options_(std::move(options)),
      type_(source_for_copies(sources, options_)),
      on_message_(std::move(on_message)),
      rate_(measure_tick_rate()),
      parked_(options_.command) {
  options_.command.clear();
}

RepeatedRuns::~RepeatedRuns() = default;

std::int32_t RepeatedRuns::start() {
  buffers_in_use_ = 0;
  code_.resize(lasting_code_.size());
  code_hash_ = copied_bytes_ = 0;
  replaced_.clear();
  status_.reset();
  try {
    options_.pid = parked_.copy().tid();
  } catch (const TraceeGone&) {
    fail("the fork server's process was killed");
  }
  return *options_.pid;
}

int RepeatedRuns::finish() {
  const pid_t pid = *options_.pid;
  if (!source_) source_ = type_.create(*this);
  // A Tracer lasts, and its translations with it. Any other source attaches to each copy anew.
  auto* const tracer = dynamic_cast<Tracer*>(source_.get());
  try {
    tracer ? tracer->follow_copy(pid) : source_->start();
    if (!tracer) Tracee(pid).detach();
  } catch (const TraceeGone&) {
    // It was killed for taking too long.
  }
  {
    const std::lock_guard lock(mutex_);
    has_run_ = !lasting_code_.empty();
  }
  while (source_->poll(poll_time)) continue;
  source_->stop();
  tracer ? tracer->prepare_copies(parked_.injector()) : source_.reset();
  int status = 0;
  if (!status_) waitpid(pid, &status, __WALL);
  return status_.value_or(status);
}

std::vector<Bytes> RepeatedRuns::traces() const {
  std::vector<Bytes> traces;
  for (std::size_t i = 0; i < buffers_in_use_; ++i) {
    if (!replaced_.contains(buffers_[i]->pid)) traces.emplace_back(buffers_[i]->bytes);
  }
  return traces;
}

Nanoseconds RepeatedRuns::now() { return rate_.to_nanoseconds(read_ticks()); }

Buffer& RepeatedRuns::open_buffer(const BufferOwner& owner) {
  const std::lock_guard lock(mutex_);
  if (buffers_in_use_ == buffers_.size()) buffers_.push_back(std::make_unique<MemoryBuffer>());
  MemoryBuffer& buffer = *buffers_[buffers_in_use_++];
  buffer.pid = owner.pid;
  buffer.bytes.clear();
  return buffer;
}

void RepeatedRuns::add(sideband::Record record) {
  const std::lock_guard lock(mutex_);
  const auto* name = std::get_if<sideband::Name>(&record.what);
  if (name && name->exec) replaced_.insert(record.task.pid);
  const std::optional<std::uint64_t> hash = hash_of_code(record);
  if (!hash || replaced_.contains(record.task.pid) || lasting_code_.contains(*hash)) return;
  if (const auto* copy = std::get_if<sideband::Code>(&record.what))
    copied_bytes_ += copy->bytes.size();
  if (copied_bytes_ > most_copied_bytes) return;
  if (has_run_) {
    code_hash_ = code_hash_ * 31 + *hash;
  } else {
    lasting_code_.insert(*hash);
  }
  code_.push_back(std::move(record));
}

void RepeatedRuns::tell(const std::string& message) {
  const std::lock_guard lock(mutex_);
  if (messages_ == most_messages || !on_message_) return;
  ++messages_;
  on_message_(message);
}

}  // namespace hwtrace::capture
