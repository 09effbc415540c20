#include "hwtrace/region.h"

#include <sys/socket.h>

#include <array>
#include <csignal>

#include "base/fail.h"
#include "base/helper_process.h"
#include "capture/process.h"

#if defined(__linux__)
#include <sys/prctl.h>
#endif

namespace hwtrace {
namespace {

enum class RegionRequest : char { begin, snapshot, finish };

struct RegionReply {
  enum class Kind : char { done, failed, misused };
  Kind kind = Kind::done;
  std::array<char, 511> message{};
};

template <typename Job>
bool reply_after(int channel, const Job& job) {
  RegionReply reply;
  try {
    job();
  } catch (const std::exception& error) {
    const bool misused = dynamic_cast<const UsageError*>(&error) != nullptr;
    reply.kind = misused ? RegionReply::Kind::misused : RegionReply::Kind::failed;
    std::string_view(error.what()).copy(reply.message.data(), reply.message.size() - 1);
  }
  send(channel, &reply, sizeof reply, MSG_NOSIGNAL);
  return reply.kind == RegionReply::Kind::done;
}

// The program's handlers are not for this process, and neither are its terminal's signals.
void leave_program_signals() {
  setsid();
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void serve_region(int channel, const RecordOptions& options) {
  leave_program_signals();
#if defined(__linux__)
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // Yama then lets this process's guardian attach too
#endif
  RegionRequest request{};
  std::optional<Session> session;
  if (receive(channel, &request, 1) != 1 ||
      !reply_after(channel, [&] { session.emplace(options); }))
    return;
  ssize_t received = 0;
  while ((received = receive(channel, &request, 1)) == 1 && request == RegionRequest::snapshot) {
    session->request_snapshot();
  }
  // A program that has died is given time to be seen so, with its signal.
  if (received != 1) session->wait_for(std::chrono::seconds(1));
  reply_after(channel, [&] { session->finish(); });
}

}  // namespace

struct Region::Helper {
  HelperProcess process;

  void send_request(RegionRequest request) const {
    send(process.channel.get(), &request, 1, MSG_NOSIGNAL);
  }

  void ask(RegionRequest request) const {
    send_request(request);
    RegionReply reply;
    if (receive(process.channel.get(), &reply, sizeof reply) != sizeof reply) {
      fail("the process that records this one has died");
    }
    if (reply.kind == RegionReply::Kind::misused) throw UsageError(reply.message.data());
    if (reply.kind == RegionReply::Kind::failed) throw Error(reply.message.data());
  }
};

Region::Region(RecordOptions options) {
  if (!options.command.empty() || options.pid || options.traces_machine() ||
      options.output.empty()) {
    fail_usage("a region needs an output, and no target: it records this process");
  }
  options.pid = getpid();
  helper_ = std::make_unique<Helper>(
      Helper{start_helper([&](int channel) { serve_region(channel, options); }, {STDERR_FILENO})});
  capture::allow_tracer(helper_->process.pid);
  helper_->ask(RegionRequest::begin);
}

Region::~Region() {
  try {
    finish();
  } catch (const Error&) {
    return;
  }
}

void Region::request_snapshot() {
  if (helper_) helper_->send_request(RegionRequest::snapshot);
}

void Region::finish() {
  if (const std::unique_ptr<Helper> helper = std::move(helper_)) helper->ask(RegionRequest::finish);
}

}  // namespace hwtrace
