#include "capture/soft/soft_runner.h"

#include <linux/rseq.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fail.h"
#include "capture/clock.h"
#include "capture/soft/recovery.h"

namespace hwtrace::capture::soft {
namespace {

constexpr std::uint64_t alignment_check_flag = 1 << 18;
constexpr std::uint64_t record_size = 16;
constexpr std::uint64_t records_per_stamp = 128;
constexpr Nanoseconds least_between_stamps = 1000;

SoftProcess& shared_state_of(Process& process, Tracer& tracer) {
  if (!process.shared) {
    auto shared = std::make_shared<SoftProcess>();
    process.code.on_new_places = [&tracer, &coasters = shared->coasters] {
      for (const pid_t tid : coasters.tids) tracer.request_stop_of(tid);
    };
    process.shared = std::move(shared);
  }
  return *static_cast<SoftProcess*>(process.shared.get());
}

}  // namespace

Style style_for(const RecordOptions& options) {
  const bool selective = !options.filters.empty() || !options.stop_in.empty() ||
                         !options.start_at.empty() || !options.stop_at.empty() ||
                         !options.snapshot_at.empty();
  const bool filtered = !options.filters.empty();
  const bool each_call = options.timing == Timing::cycles;
  const bool needs_close_psbs =
      options.psb_period || (options.ring_size != 0 && options.ring_size < 8 * SOFT_SYNC_PERIOD);
  const bool matches_returns = options.return_compression && options.branches && !each_call &&
                               !needs_close_psbs && !(filtered && options.slower_than != 0);
  return {.selective = selective,
          .plain = !each_call && !filtered && (matches_returns || !selective),
          .matches_returns = matches_returns};
}

SoftRunner::SoftRunner(Tracer& tracer, Recorder& recorder, Thread& thread, bool may_coast)
    : tracer_(tracer),
      recorder_(recorder),
      thread_(thread),
      process_(*thread.process),
      shared_(shared_state_of(process_, tracer)),
      translations_(shared_.translations),
      style_(style_for(recorder.options())) {
  if (!may_coast) return;
  coasting_.emplace(recorder, thread, shared_.coasters);
  const std::lock_guard lock(process_.mutex);
  process_.code.expect_unseen_calls();
}

SoftRunner::~SoftRunner() {
  server_.reset();
  const std::lock_guard lock(process_.mutex);
  shared_.coasters.tids.erase(thread_.task.tid);
  if (context_) translations_->return_context(*context_);
}

void SoftRunner::set_up() {
  {
    const std::lock_guard lock(process_.mutex);
    if (!translations_ || !translations_->has_free_context()) {
      Injector target(thread_.tracee);
      if (!translations_) translations_.emplace(target, thread_.task.pid, process_.code, style_);
      translations_->add_contexts(target, thread_.task.pid);
    }
    context_ = translations_->take_context();
  }
  const RecordOptions& options = recorder_.options();
  const bool each_call = options.timing == Timing::cycles;
  context_->word(SOFT_SELF) = context_->view().remote;
  context_->word(SOFT_MAGIC) = context_magic;
  context_->word(SOFT_CACHE) = translations_->cache().emitter().remote(0);
  context_->word(SOFT_BUDGET) = record_size * (each_call ? 1 : records_per_stamp);
  context_->word(SOFT_RETURNS + 8 * SOFT_RETURNS_DEPTH) =
      translations_->cache().emitter().remote(runtime_offset(hwtrace_soft_unmatched));
  reader_.emplace(*context_, translations_->cache().emitter(), process_, *thread_.trace,
                  shared_.coasters.open_frames, style_.plain,
                  each_call ? 0 : recorder_.rate().ticks_in(least_between_stamps));
  try {
    server_.emplace(Server::Links{*context_, process_, *translations_, *thread_.trace, *reader_,
                                  [this] { tracer_.request_stop_of(thread_.task.tid); },
                                  !options.snapshot_at.empty()});
  } catch (const std::system_error& error) {
    fail("the recorder cannot start a thread for it: {}", error.what());
  }
}

// A full cache is emptied once no thread is in it. Until then those that are out take steps.
bool SoftRunner::make_room() {
  if (!translations_->cache().full()) return true;
  for (const auto& [tid, context] : translations_->inside()) tracer_.request_stop_of(tid);
  if (!translations_->inside().empty()) return false;
  translations_->cache().reset();
  return true;
}

bool SoftRunner::restarts_plain_syscall(const Registers& registers) const {
  return syscall_class(registers.orig_rax) == SOFT_SYSCALL_PLAIN &&
         process_.code.read<std::uint16_t>(registers.rip - syscall_size) == syscall_opcode;
}

// The runtime's label to start the thread at.
std::optional<Offset> SoftRunner::find_start(const Registers& registers, Mode mode) {
  if (!make_room()) return std::nullopt;
  CodeCache& cache = translations_->cache();
  if (registers.restarts_syscall()) {
    if (!restarts_plain_syscall(registers)) return std::nullopt;
    cache.prepare_table(mode);
    context_->word(SOFT_PC) = registers.rip - syscall_size;
    context_->word(SOFT_NEXT) = registers.rip;
    return runtime_offset(hwtrace_soft_after_syscall);
  }
  const auto fragment = cache.fragment(registers.rip, mode);
  if (!fragment) return std::nullopt;
  context_->word(SOFT_PC) = registers.rip;
  context_->word(SOFT_RESUME) = cache.emitter().remote(*fragment);
  return runtime_offset(hwtrace_soft_enter);
}

void SoftRunner::follow_rseq() {
  const Tracee::Rseq registration = thread_.tracee.rseq();
  context_->word(SOFT_RSEQ) = registration.area ? registration.area + offsetof(rseq, rseq_cs)
                                                : context_->view().remote + SOFT_NO_RSEQ;
  if (registration.area) translations_->cache().sections().set_signature(registration.signature);
}

Runner::Pace SoftRunner::enter(Registers& registers) {
  if (registers.gs_base != 0) {  // an earlier recorder may have been killed with its guardian
    if (!recover_orphan(thread_.tracee, registers)) fail("it uses the GS segment itself");
    thread_.tracee.set_registers(registers);
  }
  const bool must_step =
      std::exchange(must_step_, false) || (registers.eflags & alignment_check_flag) != 0;
  if (const Pace pace = try_coasting(registers, must_step); pace != Pace::outside) return pace;
  if (must_step) return Pace::outside;
  if (!server_) set_up();
  const auto paused = server_->pause();
  ThreadTrace& trace = *thread_.trace;
  trace.resume(process_, registers);

  const std::lock_guard lock(process_.mutex);
  const Mode mode = mode_at(process_.code.gate(), registers.rip, trace.running());
  follow_rseq();
  const auto start = find_start(registers, mode);
  if (!start) return Pace::outside;
  start_translated(registers, mode, *start);
  return Pace::translated;
}

Runner::Pace SoftRunner::try_coasting(const Registers& registers, bool must_step) {
  if (!coasting_) return Pace::outside;
  ThreadTrace& trace = *thread_.trace;
  trace.resume(process_, registers);
  const std::lock_guard lock(process_.mutex);
  const Mode mode = mode_at(process_.code.gate(), registers.rip, trace.running());
  const Pace pace = must_step ? Pace::outside : coasting_->begin(registers, mode);
  pace == Pace::outside ? coasting_->give_way() : trace.interrupt();
  return pace;
}

void SoftRunner::hit_breakpoint() {
  if (coasting_) coasting_->repair_after_breakpoint();
}

bool SoftRunner::wants_stop() {
  if (!coasting_) return false;
  if (thread_.coasts()) return coasting_->needs_renewal();
  const auto paused = server_->pause();
  reader_->read_to_cursor(RingReader::Last::keep_branch);
  const std::uint64_t size = thread_.trace->unit().size();
  return coasting_->consider(static_cast<Mode>(context_->word(SOFT_MODE).load()),
                             std::exchange(reviewed_size_, size) == size);
}

void SoftRunner::start_translated(Registers& registers, Mode mode, Offset start) {
  ThreadTrace& trace = *thread_.trace;
  translations_->inside().emplace(thread_.task.tid, *context_);
  const Context& context = *context_;
  context.half(SOFT_SEED) = trace.has_seen(process_.code.version()) ? 0 : 1;
  context.word(SOFT_MODE) = static_cast<std::uint64_t>(mode);
  context.word(SOFT_RCX) = registers.rcx;
  context.word(SOFT_R11) = registers.r11;
  context.word(SOFT_MAPPING_CALL) = 0;
  context.half(SOFT_REQUEST) = 0;
  context.half(SOFT_WAITING) = 0;
  context.word(SOFT_RETURNS_TOP) = SOFT_RETURNS_DEPTH;
  context.word(SOFT_SYNCED) = 0;
  if (style_.matches_returns) trace.unit().forget_returns();
  reader_->rewind();
  server_->set_serving(true);
  registers.gs_base = context.view().remote;
  registers.rip = translations_->cache().emitter().remote(start);
}

// Also reads the ring, but for a record that the state says must be taken back.
Mark SoftRunner::read_state(Offset offset) {
  const Emitter& emitter = translations_->cache().emitter();
  std::unique_lock lock(process_.mutex);
  const Mark state = emitter.index().state_at(offset);
  lock.unlock();
  const unsigned place = state.flags & SOFT_PLACE_MASK;
  if (place == 0 || place == SOFT_AFTER_SYSCALL || place == SOFT_RETURNED) {
    reader_->read_to_cursor(RingReader::Last::read);
    return state;
  }
  reader_->read_to_cursor(RingReader::Last::keep_all);
  const std::uint32_t recorded_source = reader_->take_back();
  if (place != SOFT_BAD_TARGET) return state;
  const bool traced = context_->word(SOFT_MODE) == static_cast<std::uint64_t>(Mode::traced);
  lock.lock();
  const Origin origin = emitter.origin(
      traced ? recorded_source : (context_->word(SOFT_RETURNS_TOP) >> 8 & low_bits(24)));
  constexpr unsigned saved = SOFT_RCX_SAVED | SOFT_OTHERS_SAVED | SOFT_FLAGS_SAVED;
  return {.flags = std::uint16_t(saved | (traced ? SOFT_BITS_AT_CURSOR : 0)),
          .stack = origin.stack,
          .pc = origin.pc};
}

void SoftRunner::add_loose_outcomes(const Mark& state, const Registers& registers) {
  std::uint64_t bits = 1;
  switch (state.flags & SOFT_BITS_MASK) {
    case SOFT_BITS_IN_R11:
      bits = registers.r11;
      break;
    case SOFT_BITS_IN_CONTEXT:
      bits = context_->word(SOFT_BITS);
      break;
    case SOFT_BITS_AT_CURSOR:
      bits = reader_->bits_at_cursor();
      break;
    default:
      break;
  }
  if (state.flags & SOFT_THEN_TAKEN) bits = bits * 2 + 1;
  if (state.flags & SOFT_THEN_NOT_TAKEN) bits = bits * 2;
  reader_->add_outcomes(bits);
}

void SoftRunner::leave(Registers& registers) {
  if (thread_.coasts()) {
    const std::lock_guard lock(process_.mutex);
    return coasting_->end(registers);
  }
  const auto paused = server_->pause();
  const Emitter& emitter = translations_->cache().emitter();
  const Address offset = registers.rip - emitter.remote(0);
  // Only the kernel moves a thread out of the cache, and it stops the thread before it does.
  const Mark state = offset < SOFT_CACHE_SIZE ? read_state(offset)
                                              : Mark{.flags = SOFT_R11_LIVE, .pc = registers.rip};
  add_loose_outcomes(state, registers);

  reader_->report(site_of(state, *context_));
  recover_thread(thread_.tracee, emitter.index(), state, *context_, registers);

  const unsigned place = state.flags & SOFT_PLACE_MASK;
  if (place != SOFT_BEFORE_SYSCALL) server_->note_mappings(registers);
  ThreadTrace& trace = *thread_.trace;
  if (place == SOFT_RETURNED && context_->word(SOFT_MODE) == std::uint64_t(Mode::traced)) {
    reader_->add_return(registers.rip);
  }
  trace.hold_at(registers.rip);
  if (context_->half(SOFT_REQUEST) == 0) trace.stamp(read_ticks());
  // Untraced code may have come to a place that the recorder has yet to hear of.
  if (!trace.unit().enabled()) trace.interrupt();
  {
    const std::lock_guard lock(process_.mutex);
    abort_critical_section(thread_.tracee, emitter.index(), registers);
  }
  if (style_.matches_returns) trace.unit().forget_returns();
  must_step_ = server_->wants_step();
  mark_outside();
}

void SoftRunner::lose() {
  if (thread_.coasts()) return;
  const auto paused = server_->pause();
  reader_->read_to_cursor(RingReader::Last::read);
  thread_.trace->unit().overflow();  // its last branches were in its registers
  mark_outside();
}

void SoftRunner::mark_outside() {
  server_->set_serving(false);
  const std::lock_guard lock(process_.mutex);
  translations_->inside().erase(thread_.task.tid);
}

void SoftRunner::flush() {
  if (thread_.coasts()) return thread_.trace->unit().flush();
  const auto paused = server_->pause();
  reader_->read_to_cursor(RingReader::Last::keep_branch);
  thread_.trace->unit().flush();
}

// A filter could kill the process for a system call of the runtime's.
std::string SoftRunner::why_release(const Registers& registers) const {
  const bool prctl = registers.rax == SYS_prctl;
  const bool asks_for_filter =
      (prctl && registers.rdi == PR_SET_SECCOMP) ||
      (registers.rax == SYS_seccomp && registers.rdi <= SECCOMP_SET_MODE_FILTER);
  // With no program, a call for a filter only probes what the kernel supports.
  const std::uint64_t filter_mode = prctl ? SECCOMP_MODE_FILTER : SECCOMP_SET_MODE_FILTER;
  const bool probes = (prctl ? registers.rsi : registers.rdi) == filter_mode && registers.rdx == 0;
  if (asks_for_filter && !probes) return "it restricts its own system calls with seccomp";
  if (prctl && registers.rdi == PR_SET_SYSCALL_USER_DISPATCH) return "it traps its system calls";
  if (prctl && registers.rdi == PR_SET_TSC && registers.rsi != PR_TSC_ENABLE) {
    return "it turns off the time stamp counter";
  }
  constexpr std::uint64_t enable_shadow_stack = 0x5001;  // ARCH_SHSTK_ENABLE
  if (registers.rax == SYS_arch_prctl && registers.rdi == enable_shadow_stack) {
    return "it uses a shadow stack";
  }
  return "";
}

}  // namespace hwtrace::capture::soft
