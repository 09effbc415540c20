#include "capture/ptrace/guardian_server.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <deque>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/ptrace/guardian_protocol.h"
#include "capture/ptrace/wards.h"

namespace hwtrace::capture {
namespace {

UniqueFd watch_for_reports() {
  signal(SIGCHLD, SIG_DFL);  // if it is ignored, a stop does not send it
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  return UniqueFd(signalfd(-1, &set, SFD_NONBLOCK));
}

class GuardianServer {
 public:
  GuardianServer(int socket, Wards& wards) : socket_(socket), wards_(wards) {}

  void run(int owner) {
    const UniqueFd reports = watch_for_reports();
    for (;;) {
      const short wanted = outbox_.empty() ? POLLIN : POLLIN | POLLOUT;
      std::array<pollfd, 3> waits = {
          {{socket_, wanted, 0}, {reports.get(), POLLIN, 0}, {owner, POLLIN, 0}}};
      wait_for(waits);
      const bool orphaned = waits[2].revents != 0;
      if ((waits[0].revents != 0 || orphaned) && (!serve_requests() || orphaned)) return;
      if (signalfd_siginfo info; waits[1].revents && read(reports.get(), &info, sizeof info) > 0) {
        while (const auto report = wards_.next(false)) describe(*report);
      }
      send_outbox();
    }
  }

 private:
  struct Outgoing {
    GuardianMessage message;
    UniqueFd descriptor;
  };

  // Waking an idle core takes longer than a step does, so the guardian stays awake for a moment,
  // while that pays.
  void wait_for(std::span<pollfd> waits) {
    constexpr std::chrono::microseconds spin_time(80);
    constexpr unsigned longest_pause = 256;
    if (waits_without_spinning_ > 0) {
      --waits_without_spinning_;
    } else {
      for (const auto end = std::chrono::steady_clock::now() + spin_time;
           std::chrono::steady_clock::now() < end;) {
        if (::poll(waits.data(), waits.size(), 0) <= 0) continue;
        pause_in_spinning_ /= 2;
        return;
      }
      waits_without_spinning_ = pause_in_spinning_;
      pause_in_spinning_ = std::min(2 * pause_in_spinning_ + 1, longest_pause);
    }
    ::poll(waits.data(), waits.size(), -1);
  }

  // False at the end of the socket.
  bool serve_requests() {
    for (GuardianRequest request;;) {
      const ssize_t size = recv(socket_, &request, sizeof request, MSG_DONTWAIT);
      // A peer that dies with messages unread causes one ECONNRESET, ahead of what it had sent.
      if (size < 0 && errno == ECONNRESET) continue;
      if (size != sizeof request) return size < 0 && errno == EAGAIN;
      Outgoing answer;
      try {
        answer.message.error = carry_out(request, answer.descriptor);
      } catch (const TraceeGone&) {
        answer.message.error = ESRCH;
      }
      if (request.wants_answer) outbox_.push_back(std::move(answer));
    }
  }

  // Returns 0 or errno.
  int carry_out(const GuardianRequest& request, UniqueFd& descriptor) {
    using Kind = GuardianRequest::Kind;
    const Tracee tracee(request.tid);
    if (request.kind == Kind::open_memory) {
      descriptor = tracee.open_memory();
      return 0;
    }
    if (request.operation == PTRACE_SEIZE || request.operation == PTRACE_INTERRUPT) {
      const int error = forward(request);
      if (error == 0 && request.operation == PTRACE_SEIZE) wards_.add_seized(request.tid);
      return error;
    }
    const auto found = wards_.all().find(request.tid);
    if (found == wards_.all().end()) return ESRCH;
    Ward& ward = found->second;
    if (request.kind == Kind::cover || request.kind == Kind::uncover) return cover(request, ward);
    if (!ward.stop || ward.serial != request.serial) return ESRCH;
    if (request.kind == Kind::promise_registers) {
      ward.own_registers.reset();
      if (request.size != 0) ward.own_registers = load<Registers>(request.data.data());
      return 0;
    }
    if (request.kind == Kind::correct_blocked_signals) {
      ward.own_blocked_signals = request.what;
      return 0;
    }
    if (request.kind == Kind::set_breakpoints) {
      const auto* const addresses = reinterpret_cast<const Address*>(request.data.data());
      return tracee.set_breakpoints({addresses, request.size / sizeof(Address)}) ? 0 : ENOSPC;
    }
    return change_stopped_thread(request, ward);
  }

  int cover(const GuardianRequest& request, const Ward& ward) {
    const bool covers = request.kind == GuardianRequest::Kind::cover;
    if (!ward.space) return ESRCH;
    if (ward.space->in_place() != covers) wards_.halt(*ward.space);
    if (covers) return ward.space->add(request.tid, request.where, request.what) ? 0 : EIO;
    ward.space->lift();
    return 0;
  }

  int change_stopped_thread(const GuardianRequest& request, Ward& ward) {
    const Tracee tracee(request.tid);
    switch (request.operation) {
      case PTRACE_SETSIGMASK:  // the recorder changes it only for a while
        if (!ward.own_blocked_signals) ward.own_blocked_signals = tracee.blocked_signals();
        if (ward.own_blocked_signals == load<std::uint64_t>(request.data.data())) {
          ward.own_blocked_signals.reset();
        }
        break;
      case PTRACE_SINGLESTEP:
      case PTRACE_CONT:
      case PTRACE_SYSCALL:
      case PTRACE_LISTEN:
        if (request.operation == PTRACE_SINGLESTEP) {
          ward.stepped_from = tracee.registers().rip;
        } else if (ptrace_event_of(*ward.stop) == 0 || !tracee.has_tracer_trap_pending()) {
          ward.stepped_from = no_address;
        }
        ward.stop.reset();
        break;
      case PTRACE_DETACH:
        if (const int error = forward(request)) return error;
        wards_.all().erase(request.tid);
        return 0;
      default:
        break;
    }
    return forward(request);
  }

  static int forward(const GuardianRequest& request) {
    const auto what = request.size != 0 ? Address(request.data.data()) : request.what;
    const auto operation = static_cast<__ptrace_request>(request.operation);
    return ptrace(operation, request.tid, request.where, what) == 0 ? 0 : errno;
  }

  void describe(const Report& report) {
    GuardianMessage message{.report = report};
    if (WIFSTOPPED(report.status)) {
      const Tracee tracee(report.tid);
      const int event = ptrace_event_of(report.status);
      message.serial = wards_.all().at(report.tid).serial;
      try {
        message.registers = tracee.registers();
        message.blocked_signals = tracee.blocked_signals();
        message.rseq = tracee.rseq();
        if (event == 0) message.signal = tracee.signal_info();
        if (event != 0) message.event_message = tracee.event_message();
        if (event == PTRACE_EVENT_STOP) message.trap_pending = tracee.has_tracer_trap_pending();
      } catch (const TraceeGone&) {
        return;  // its exit is reported next
      }
    }
    outbox_.push_back({message});
    send_outbox();
  }

  // Never waits, since the recorder may be sending too.
  void send_outbox() {
    for (; !outbox_.empty(); outbox_.pop_front()) {
      auto& [message, descriptor] = outbox_.front();
      iovec part{&message, sizeof message};
      msghdr header{.msg_iov = &part, .msg_iovlen = 1};
      alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
      if (descriptor) {
        header.msg_control = control.data();
        header.msg_controllen = control.size();
        cmsghdr* const rights = CMSG_FIRSTHDR(&header);
        *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        store(CMSG_DATA(rights), descriptor.get());
      }
      if (sendmsg(socket_, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return;
    }
  }

  int socket_;
  Wards& wards_;
  std::deque<Outgoing> outbox_;
  unsigned waits_without_spinning_ = 0;
  unsigned pause_in_spinning_ = 0;
};

}  // namespace

void serve_as_guardian(int socket, int owner, const Rescue& rescue) {
  // Neither a signal to the recorder's process group nor one to its name should reach it.
  setpgid(0, 0);
  prctl(PR_SET_NAME, "hwt-guardian");
  Wards wards;
  GuardianServer(socket, wards).run(owner);
  release_wards(wards, rescue);
}

}  // namespace hwtrace::capture
