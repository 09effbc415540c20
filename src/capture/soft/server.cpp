#include "capture/soft/server.h"

#include <linux/futex.h>
#include <sys/syscall.h>

namespace hwtrace::capture::soft {
namespace {

constexpr std::chrono::microseconds spin_time{60};
constexpr timespec refresh_period{.tv_sec = 0, .tv_nsec = 10'000'000};

constexpr std::uint32_t polls_before_sleep = 2000;
constexpr unsigned most_wasted_spins = 4;
constexpr unsigned pause_in_spinning = 64;

// A request costs as much as translating one fragment, or a dozen if it takes two wake-ups.
constexpr unsigned lookahead_while_spinning = 1;
constexpr unsigned lookahead_while_sleeping = 12;

bool has_several_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) > 1;
}

long futex(const Context& context, unsigned field, int operation, std::uint32_t value,
           const timespec* timeout = nullptr) {
  return syscall(SYS_futex, context.view().local + field, operation, value, timeout);
}

}  // namespace

Server::Server(Links links)
    : links_(std::move(links)), may_spin_(has_several_cores()), thread_([this] { run(); }) {}

Server::~Server() {
  {
    const auto lock = pause();
    quits_ = true;
  }
  ++links_.context.half(SOFT_BELL);
  futex(links_.context, SOFT_BELL, FUTEX_WAKE, INT32_MAX);
  thread_.join();
}

std::unique_lock<std::mutex> Server::pause() {
  ++pausers_;
  std::unique_lock lock(mutex_);
  --pausers_;
  return lock;
}

void Server::set_serving(bool serving) {
  serving_ = serving;
  wants_step_ = false;
}

void Server::run() {
  pthread_setname_np(pthread_self(), "hwtrace-soft");
  for (bool timed_out = false;;) {
    const std::uint32_t rung = links_.context.half(SOFT_BELL);
    while (pausers_ != 0) std::this_thread::yield();  // a mutex alone would starve them
    std::unique_lock lock(mutex_);
    if (quits_) return;
    if (serving_ && std::exchange(timed_out, false)) {
      links_.reader.read_to_cursor(RingReader::Last::keep_branch);
      links_.trace.unit().flush();
    }
    if (serving_ && serve()) continue;
    lock.unlock();
    timed_out = !wait_for_bell(rung);
  }
}

bool Server::wait_for_bell(std::uint32_t rung) {
  const Context& context = links_.context;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (context.half(SOFT_SPINS) != 0 && std::chrono::steady_clock::now() < deadline) {
    for (int i = 0; i < 64; ++i) {
      if (context.half(SOFT_BELL) != rung) return true;
      __builtin_ia32_pause();
    }
  }
  context.half(SOFT_SLEEPING) = 1;
  const bool timed_out = futex(context, SOFT_BELL, FUTEX_WAIT, rung,
                               links_.keeps_buffer_fresh ? &refresh_period : nullptr) != 0 &&
                         errno == ETIMEDOUT;
  context.half(SOFT_SLEEPING) = 0;
  return !timed_out;
}

// Returns whether there may be more to do.
bool Server::serve() {
  const unsigned reason = links_.context.half(SOFT_REQUEST);
  if (reason == SOFT_REASON_ROOM && links_.reader.unread_segments() <= SOFT_SEGMENTS / 2) answer();
  if (reason == 0 || reason == SOFT_REASON_ROOM || wants_step_) return links_.reader.read_segment();

  // The thread is waiting, so the ring waits unless the answer depends on it or changes its sense.
  const bool translates =
      reason == SOFT_REASON_LINK || reason == SOFT_REASON_MISS || reason == SOFT_REASON_STALE;
  if (!translates) links_.reader.read_to_cursor(RingReader::Last::keep_branch);
  std::optional<Offset> resume;
  try {
    resume = find_resumption(reason);
  } catch (const Error&) {
    // The tracer meets the same failure when it steps the thread, and can report it.
  }
  if (!resume) {
    wants_step_ = true;
    links_.request_stop();
    return false;
  }
  if (*resume != 0) {
    links_.context.word(SOFT_RESUME) = links_.translations.cache().emitter().remote(*resume);
  }
  answer();
  return true;
}

// 0 if the thread knows where to go on; none if its next instruction must be stepped.
std::optional<Offset> Server::find_resumption(unsigned reason) {
  const Context& context = links_.context;
  if (reason == SOFT_REASON_MAPPINGS) {
    Registers registers{};
    registers.rax = context.word(SOFT_RAX);
    registers.rdi = context.word(SOFT_RDI);
    registers.rsi = context.word(SOFT_RSI);
    registers.rdx = context.word(SOFT_RDX);
    note_mappings(registers);
    return 0;
  }
  const std::lock_guard lock(links_.process.mutex);
  if (!links_.process.covers.empty()) return std::nullopt;  // its code cannot be read now
  CodeCache& cache = links_.translations.cache();
  cache.set_lookahead(context.half(SOFT_SPINS) != 0 ? lookahead_while_spinning
                                                    : lookahead_while_sleeping);
  const Address pc = context.word(SOFT_PC);
  const Offset site = context.half(SOFT_SITE);
  auto mode = static_cast<Mode>(context.word(SOFT_MODE).load());
  switch (reason) {
    case SOFT_REASON_LINK:
      return cache.follow_link(site);
    case SOFT_REASON_MISS:
      return cache.make_reachable(pc, mode) ? std::optional<Offset>(0) : std::nullopt;
    case SOFT_REASON_STALE:
      if (const Site* check = cache.emitter().site_at(site)) cache.recheck(pc, check->length);
      return cache.fragment(pc, mode);
    case SOFT_REASON_ABORT:
      return abort_critical_section(pc, mode);
    case SOFT_REASON_TRIGGER:
      mode = mode_at(links_.process.code.gate(), pc, links_.trace.running());
      context.word(SOFT_MODE) = static_cast<std::uint64_t>(mode);
      return cache.fragment(pc, mode);
    default:
      return std::nullopt;
  }
}

std::optional<Offset> Server::abort_critical_section(Address pc, Mode mode) {
  const Context& context = links_.context;
  CodeCache& cache = links_.translations.cache();
  const CriticalSection* section = cache.sections().find(pc);
  if (!section || context.word(SOFT_RSEQ) == context.view().remote + SOFT_NO_RSEQ) return {};
  const Address handler = section->abort;
  const auto resume = cache.fragment(handler, mode);
  if (!resume) return {};
  links_.trace.continue_at(handler, links_.trace.unit().now());
  context.word(SOFT_PC) = handler;
  return resume;
}

void Server::note_mappings(const Registers& registers) {
  const std::uint64_t number = links_.context.word(SOFT_MAPPING_CALL).exchange(0);
  if (number == 0) return;
  const std::lock_guard lock(links_.process.mutex);
  links_.process.code.after_syscall(number, registers);
}

void Server::answer() {
  links_.context.half(SOFT_REQUEST) = 0;
  const bool sleeps = links_.context.half(SOFT_WAITING) != 0;
  if (sleeps) futex(links_.context, SOFT_REQUEST, FUTEX_WAKE, 1);
  adapt_spinning(sleeps);
}

// An answer comes sooner than a sleeping thread wakes, but only while each side has a core.
void Server::adapt_spinning(bool thread_slept) {
  if (answers_without_spinning_ > 0) {
    --answers_without_spinning_;
  } else {
    wasted_spins_ = thread_slept ? wasted_spins_ + 1 : 0;
    if (wasted_spins_ >= most_wasted_spins) answers_without_spinning_ = pause_in_spinning;
  }
  const std::uint32_t polls = may_spin_ && answers_without_spinning_ == 0 ? polls_before_sleep : 0;
  if (links_.context.half(SOFT_SPINS) != polls) links_.context.half(SOFT_SPINS) = polls;
  if (polls == 0) wasted_spins_ = 0;
}

}  // namespace hwtrace::capture::soft
