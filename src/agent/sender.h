#pragma once

#include <set>

#include "agent/port.h"
#include "agent/tick_clock.h"
#include "hwtrace/source.h"

namespace hwtrace::agent {

// Stands where a session would, and sends its sideband to the host: each record in the counter's
// time, and each mapped file once.
class Sender final : public Recorder {
 public:
  Sender(Port& port, bool sends_files);

  // Sends what `gather` adds, and then that all is sent up to the moment before.
  void send_round(const std::function<void()>& gather);

  void add(sideband::Record record) override;
  void tell(const std::string& message) override;
  const RecordOptions& options() const override { return options_; }

  // An agent has no trace.
  capture::Controls& controls() override { std::terminate(); }
  const TickRate& rate() override { std::terminate(); }
  Nanoseconds now() override { std::terminate(); }
  void begin(const TraceFormat&) override {}
  Buffer& open_buffer(const BufferOwner&) override { std::terminate(); }
  void snapshot(const std::string&) override {}
  void launched(std::int32_t) override {}
  void target_ended(int) override {}
  void target_suspended(int) override {}

 private:
  void send_file(std::int32_t pid, const sideband::Mapping& mapping);

  Port& port_;
  bool sends_files_;
  RecordOptions options_;
  TickClock clock_;
  Ticks start_;
  std::set<std::pair<std::string, std::vector<std::uint8_t>>> sent_files_;  // path, build id
};

}  // namespace hwtrace::agent
