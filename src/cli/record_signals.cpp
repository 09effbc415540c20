#include "cli/record_signals.h"

#include <sys/socket.h>

#include <array>
#include <atomic>

namespace hwtrace::cli {
namespace {

constexpr std::array passed_signals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

std::atomic<std::uint64_t> caught_signals = 0;  // a bit for each
int witness_channel = -1;

void on_signal(int signal) { caught_signals |= std::uint64_t{1} << signal; }

void on_witnessed_signal(int signal) {
  const char number = static_cast<char>(signal);
  std::ignore = write(witness_channel, &number, 1);
}

struct sigaction set_action(int signal, void (*handler)(int)) {
  struct sigaction action{};
  struct sigaction previous{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, &previous);
  return previous;
}

void act_as_witness(int channel) {
  witness_channel = channel;
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : passed_signals) {
    set_action(signal, on_witnessed_signal);
    sigaddset(&watched, signal);
  }
  sigprocmask(SIG_UNBLOCK, &watched, nullptr);
  // Pending signals are handled before a read returns, so each answer follows their numbers.
  for (char question = 0; receive(channel, &question, 1) == 1;) on_witnessed_signal(0);
}

}  // namespace

RecordSignals::RecordSignals(const RecordOptions& options)
    : has_command_(!options.command.empty()),
      has_ring_(options.ring_size != 0 || !options.snapshot_at.empty()) {
  if (has_command_) witness_ = start_helper(act_as_witness);
  // A shell starts a background job with SIGINT ignored. A command must inherit that.
  for (const int signal : passed_signals) catch_signal(signal, !has_command_ && signal != SIGHUP);
  for (const int signal : {SIGPIPE, SIGXFSZ}) catch_signal(signal, false);
  if (!has_command_) return;
  // The command decides whether it stops, and may need the recorder to run its handler.
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) catch_signal(signal, false);
}

RecordSignals::~RecordSignals() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
}

void RecordSignals::deliver(Session& session) {
  const std::uint64_t caught = caught_signals.exchange(0);
  for (const int signal : passed_signals) {
    if ((caught >> signal & 1) == 0) continue;
    if (has_ring_ && (signal == SIGUSR2 || signal == SIGINT)) session.request_snapshot();
    if (signal == SIGUSR2 && (has_ring_ || !has_command_)) continue;
    if (const auto pid = session.status().command_pid) {
      if (!group_got(signal)) kill(*pid, signal);
    } else if (signal != SIGUSR1) {
      session.request_stop();
    }
  }
}

void RecordSignals::suspend(int signal) {
  const struct sigaction ours = set_action(signal, SIG_DFL);
  raise(signal);
  sigaction(signal, &ours, nullptr);
}

void RecordSignals::catch_signal(int signal, bool even_if_ignored) {
  const struct sigaction previous = set_action(signal, on_signal);
  if (previous.sa_handler == SIG_IGN && !even_if_ignored) sigaction(signal, &previous, nullptr);
  previous_.emplace_back(signal, previous);
}

bool RecordSignals::group_got(int signal) {
  const std::uint64_t bit = std::uint64_t{1} << signal;
  const int channel = witness_.channel.get();
  send(channel, "", 1, MSG_NOSIGNAL);
  for (char number = 0; receive(channel, &number, 1) == 1 && number != 0;) {
    witnessed_ |= std::uint64_t{1} << number;
  }
  return (std::exchange(witnessed_, witnessed_ & ~bit) & bit) != 0;
}

}  // namespace hwtrace::cli
