#include "capture/qemu/qemu_source.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <set>

#include "base/cursor.h"
#include "capture/clock.h"
#include "capture/controls.h"
#include "capture/guest/agent_link.h"
#include "capture/qemu/channel.h"
#include "capture/qemu/command_line.h"
#include "capture/qemu/thread_namer.h"
#include "capture/target.h"
#include "recording/vm_records.h"

namespace hwtrace::capture {
namespace {

using namespace std::chrono_literals;
using qemu::MessageKind;
using recording::VmRecord;

constexpr Nanoseconds agent_clock_tolerance = 2'000;
constexpr Nanoseconds agent_patience = 2'000'000'000;
constexpr Nanoseconds time_to_finish = 500'000'000;
constexpr int max_messages_in_a_row = 1024;

struct SocketPair {
  UniqueFd ours;
  UniqueFd theirs;
};

SocketPair make_socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot make a socket for QEMU");
  }
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

qemu::ThreadIdentity thread_in(const qemu::Message& message) {
  return Cursor(message.body, "the plugin's message").read<qemu::ThreadIdentity>();
}

class QemuSource final : public Source {
 public:
  explicit QemuSource(Recorder& recorder) : recorder_(recorder), options_(recorder.options()) {}

  void start() override;
  bool poll(std::chrono::milliseconds timeout) override;
  void flush() override;
  void stop() override;

 private:
  UniqueFd prepare_agent(qemu::CommandLine& command);
  void begin_recording();
  void receive(std::chrono::milliseconds timeout);
  void take(const qemu::Message& message);
  void take(const guest::Hello& hello);
  void take(const guest::Watermark& watermark);
  void take(const guest::FilePart&) {}
  void take(sideband::Record record);
  void add_in_ticks(sideband::Record record);
  void add_private(VmRecord kind, Ticks time, Bytes body);
  void send_gate();

  Recorder& recorder_;
  const RecordOptions& options_;
  std::optional<qemu::Channel> channel_;
  std::optional<guest::AgentLink> agent_;
  std::optional<qemu::ThreadNamer> threads_;
  pt::Gate gate_;
  TickRate rate_;
  pid_t pid_ = -1;
  bool command_runs_ = true;
  Ticks clock_base_ = 0;
  Ticks latest_ = 0;
  std::map<std::int32_t, Buffer*> buffers_;
  std::set<std::int32_t> unfinished_;
};

void QemuSource::start() {
  qemu::CommandLine command(options_.command);
  SocketPair plugin = make_socket_pair(SOCK_SEQPACKET);
  command.add_plugin(plugin.theirs.get());
  const UniqueFd agent_port = prepare_agent(command);
  channel_.emplace(std::move(plugin.ours));

  // The guest's counter runs at the host's rate, from about now on.
  rate_ = recorder_.rate();
  latest_ = clock_base_ = read_ticks();
  qemu::Settings settings{.unit = recorder_.controls().unit_config(),
                          .clock_base = clock_base_,
                          .periodic_stamps = options_.timing != Timing::none,
                          .stamp_calls = options_.timing == Timing::cycles};
  options_.comm.copy(settings.comm.data(), settings.comm.size() - 1);
  settings.unit.chunk_bytes = std::min(settings.unit.chunk_bytes, qemu::trace_chunk_size);
  channel_->send({MessageKind::settings}, bytes_of(settings));
  gate_ = recorder_.controls().new_gate(true);
  // Only the agent can bring more symbols.
  if (!agent_) recorder_.controls().check_all_found();
  send_gate();

  Launch launch(command.words(), [&] {
    ::fcntl(plugin.theirs.get(), F_SETFD, 0);
    ::fcntl(agent_port.get(), F_SETFD, 0);
  });
  pid_ = launch.pid();
  begin_recording();
  launch.release();
  launch.check_exec();
  recorder_.launched(pid_);
}

// Returns QEMU's end of the agent's port, if there is to be one.
UniqueFd QemuSource::prepare_agent(qemu::CommandLine& command) {
  if (options_.agent.empty()) return {};
  if (command.has_option("icount")) {
    fail("--agent cannot follow the guest's clock under -icount; leave out one of the two");
  }
  if (options_.agent != "virtio") {
    agent_.emplace(recorder_, options_.agent, guest::AgentLink::Guest::booting);
    return {};
  }
  SocketPair port = make_socket_pair(SOCK_STREAM);
  command.add_agent_port(port.theirs.get());
  agent_.emplace(recorder_, std::move(port.ours));
  return std::move(port.theirs);
}

void QemuSource::begin_recording() {
  TraceFormat format = recorder_.controls().unit_format();
  format.per_cpu = true;
  format.user = gate_.user;
  format.kernel = gate_.kernel;
  recorder_.begin(format);
  add_private(VmRecord::machine_identity, 0, bytes_of(recording::MachineIdentity{pid_}));
  add_in_ticks({.what = sideband::Note{.kind = sideband::NoteKind::slowed,
                                       .text = "the guest ran under QEMU's software emulation"}});
  threads_.emplace(rate_.ticks_in(agent_clock_tolerance),
                   agent_ ? rate_.ticks_in(agent_patience) : 0,
                   [this](sideband::Record record) { add_in_ticks(std::move(record)); });
}

void QemuSource::send_gate() { channel_->send({MessageKind::gate}, qemu::encode_gate(gate_)); }

void QemuSource::add_in_ticks(sideband::Record record) {
  if (record.time != 0) record.time = rate_.to_nanoseconds(record.time);
  recorder_.add(std::move(record));
}

void QemuSource::add_private(VmRecord kind, Ticks time, Bytes body) {
  add_in_ticks(
      {.time = time,
       .what = sideband::Private{static_cast<std::uint16_t>(kind), {body.begin(), body.end()}}});
}

void QemuSource::take(const qemu::Message& message) {
  const auto& [kind, vcpu, time] = message.header;
  latest_ = std::max(latest_, time);
  switch (kind) {
    case MessageKind::started:
      if (!buffers_.contains(vcpu)) buffers_[vcpu] = &recorder_.open_buffer({.cpu = vcpu});
      unfinished_.insert(vcpu);
      [[fallthrough]];
    case MessageKind::thread_switch:
      return threads_->plugin_switch(vcpu, time, thread_in(message));
    case MessageKind::thread_name:
      return threads_->plugin_name(time, thread_in(message));
    case MessageKind::trace:
      return buffers_.at(vcpu)->write(message.body);
    case MessageKind::page:
      return add_private(VmRecord::page_content, time, message.body);
    case MessageKind::page_mapping:
      return add_private(VmRecord::page_mapping, time, message.body);
    case MessageKind::address_space:
      return add_private(VmRecord::space_binding, time, message.body);
    case MessageKind::snapshot:
      threads_->release_all();
      return recorder_.snapshot(fmt::format("vCPU {} reached --snapshot-at", vcpu));
    default:
      unfinished_.erase(vcpu);
  }
}

void QemuSource::take(const guest::Hello&) { channel_->send({MessageKind::retell}); }

void QemuSource::take(const guest::Watermark& watermark) {
  threads_->agent_watermark(clock_base_ + watermark.time);
}

void QemuSource::take(sideband::Record record) {
  if (record.time != 0) record.time += clock_base_;
  if (const auto* change = std::get_if<sideband::Switch>(&record.what)) {
    return threads_->agent_switch(record, *change);
  }
  const auto* kallsyms = std::get_if<sideband::Note>(&record.what);
  if (kallsyms != nullptr && recorder_.controls().map_kernel(gate_, kallsyms->text)) send_gate();
  add_in_ticks(std::move(record));
}

void QemuSource::receive(std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> watched = {{{channel_->ended() ? -1 : channel_->descriptor(), POLLIN},
                                    {agent_ ? agent_->descriptor() : -1, POLLIN}}};
  ::poll(watched.data(), watched.size(), static_cast<int>(std::min(timeout, 10ms).count()));
  for (int count = 0; count < max_messages_in_a_row; ++count) {
    const auto message = channel_->receive();
    if (!message) break;
    take(*message);
  }
  if (agent_) {
    agent_->poll(0, [this](guest::Frame frame) {
      std::visit([this](auto& content) { take(std::move(content)); }, frame);
    });
  }
  threads_->release(latest_);
}

// With -daemonize, the emulator outlives the command.
bool QemuSource::poll(std::chrono::milliseconds timeout) {
  receive(timeout);
  command_runs_ = command_runs_ && poll_child(recorder_, pid_);
  return command_runs_ || !channel_->ended();
}

void QemuSource::flush() {
  receive(0ms);
  if (options_.ring_size != 0) threads_->release_all();
}

void QemuSource::stop() {
  ::shutdown(channel_->descriptor(), SHUT_WR);
  // A halted vCPU does not answer, but has sent all that it has.
  const Nanoseconds deadline = monotonic_time() + time_to_finish;
  do {
    receive(channel_->ended() ? 0ms : 10ms);
  } while (!unfinished_.empty() && !channel_->ended() && monotonic_time() < deadline);
  threads_->release_all();
  channel_.reset();
  if (buffers_.empty()) recorder_.tell("QEMU started no emulated CPU, so there is no trace");
  if (!options_.comm.empty() && !threads_->plugin_reads_ids()) {
    recorder_.tell("--comm selected nothing: it needs a guest that boots 64-bit Linux");
  }
  if (agent_) agent_->tell_if_unheard();
  agent_.reset();
}

Availability probe_qemu() {
  try {
    qemu::plugin_path();
    return {true, "QEMU " + qemu::supported_version(qemu::default_program)};
  } catch (const CommandError&) {
    return {false, fmt::format("{} is not in PATH", qemu::default_program),
            "sudo apt install qemu-system-x86"};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

}  // namespace

SourceType qemu_source() {
  return {.name = "qemu",
          .summary = "whole virtual machines under QEMU's emulation, with no trace hardware",
          .capabilities = {.command = true,
                           .kernel = true,
                           .comm = true,
                           .cr3 = true,
                           .cycles = true,
                           .periods = true,
                           .no_return_compression = true,
                           .no_branches = true,
                           .filter = true,
                           .stop_in = true,
                           .start_stop = true,
                           .snapshot_at = true,
                           .slower_than = true,
                           .agent = true},
          .probe = probe_qemu,
          .create = [](Recorder& recorder) { return std::make_unique<QemuSource>(recorder); }};
}

}  // namespace hwtrace::capture
