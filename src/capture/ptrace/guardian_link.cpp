#include "capture/ptrace/guardian_link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/ptrace/guardian_server.h"

namespace hwtrace::capture {
namespace {

thread_local GuardianLink* link_of_this_thread = nullptr;

[[noreturn]] void fail_without_guardian() {
  fail("the guardian process, which holds the traced threads, was killed");
}

}  // namespace

GuardianLink::GuardianLink(const Rescue& rescue) : bell_(eventfd(0, EFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (!bell_ || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot create a socket pair");
  }
  socket_ = UniqueFd(ends[0]);
  const UniqueFd theirs(ends[1]);
  // A child of this process may keep the socket open after it.
  const UniqueFd owner(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  std::vector<int> keep = {theirs.get()};
  if (owner) keep.push_back(owner.get());
  process_ = start_helper(
      [&](int /*channel*/) { serve_as_guardian(theirs.get(), owner.get(), rescue); }, keep);
  link_of_this_thread = this;
}

GuardianLink::~GuardianLink() {
  link_of_this_thread = nullptr;
  shutdown(socket_.get(), SHUT_WR);
  char nothing = 0;
  receive(process_.channel.get(), &nothing, 1);
}

GuardianLink* GuardianLink::current() { return link_of_this_thread; }

void GuardianLink::wake() const { eventfd_write(bell_.get(), 1); }

GuardianMessage GuardianLink::receive_message() {
  GuardianMessage message;
  iovec part{&message, sizeof message};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  if (TEMP_FAILURE_RETRY(recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC)) != sizeof message) {
    fail_without_guardian();
  }
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    descriptor_ = UniqueFd(load<int>(CMSG_DATA(rights)));
  }
  return message;
}

Report GuardianLink::take(const std::deque<GuardianMessage>::iterator& message) {
  const Report report = message->report;
  if (WIFSTOPPED(report.status)) {
    stops_[report.tid] = *message;
  } else {
    stops_.erase(report.tid);
    if (report.tid == child_) waitpid(std::exchange(child_, 0), nullptr, WNOHANG);
  }
  reports_.erase(message);
  return report;
}

std::optional<Report> GuardianLink::next(std::chrono::milliseconds timeout) {
  if (int status = 0; child_detached_ && child_ != 0 && waitpid(child_, &status, WNOHANG) > 0) {
    return Report{std::exchange(child_, 0), status};
  }
  if (reports_.empty()) {
    std::array<pollfd, 2> waits = {{{socket_.get(), POLLIN, 0}, {bell_.get(), POLLIN, 0}}};
    ::poll(waits.data(), waits.size(), static_cast<int>(timeout.count()));
    if (eventfd_t rings = 0; waits[1].revents != 0) eventfd_read(bell_.get(), &rings);
    if (waits[0].revents == 0) return std::nullopt;
    reports_.push_back(receive_message());
  }
  return take(reports_.begin());
}

int GuardianLink::next_of(pid_t tid, bool keep) {
  for (;; reports_.push_back(receive_message())) {
    const auto found = std::ranges::find_if(
        reports_, [tid](const GuardianMessage& message) { return message.report.tid == tid; });
    if (found != reports_.end()) return keep ? found->report.status : take(found).status;
  }
}

GuardianMessage& GuardianLink::stop_of(pid_t tid) {
  const auto stop = stops_.find(tid);
  if (stop == stops_.end()) throw TraceeGone{};
  return stop->second;
}

void GuardianLink::tell(GuardianRequest request, Bytes data) {
  if (const auto stop = stops_.find(request.tid); stop != stops_.end()) {
    request.serial = stop->second.serial;
  }
  request.size = data.size();
  std::ranges::copy(data, request.data.begin());
  if (request.operation == PTRACE_DETACH) {
    stops_.erase(request.tid);
    child_detached_ |= request.tid == child_;
  }
  // If the guardian is gone, the next wait says so.
  TEMP_FAILURE_RETRY(send(socket_.get(), &request, sizeof request, MSG_NOSIGNAL));
}

int GuardianLink::ask(GuardianRequest request, Bytes data) {
  request.wants_answer = true;
  tell(request, data);
  for (;;) {
    const GuardianMessage message = receive_message();
    if (message.report.tid == 0) return message.error;
    reports_.push_back(message);
  }
}

}  // namespace hwtrace::capture
