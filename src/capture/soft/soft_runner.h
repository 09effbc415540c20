#pragma once

#include "capture/ptrace/tracer.h"
#include "capture/soft/coasting.h"
#include "capture/soft/server.h"

namespace hwtrace::capture::soft {

Style style_for(const RecordOptions& options);

// Runs a thread in its process's code cache.
class SoftRunner final : public Runner {
 public:
  // Without `breakpoints` it never coasts.
  SoftRunner(Tracer& tracer, Recorder& recorder, Thread& thread, Breakpoints* breakpoints);
  ~SoftRunner() override;

  Pace enter(Registers& registers) override;
  void leave(Registers& registers) override;
  void lose() override;
  void flush() override;
  bool wants_stop() override;
  void clean_up() override;
  std::string why_release(const Registers& registers) const override;

 private:
  Translations* translations() const;
  Injector injector() const;
  void set_up();
  void take_over_from_dead_recorder(Registers& registers) const;
  void follow_rseq();
  void abort_critical_section(Registers& registers);
  bool make_room();
  bool restarts_plain_syscall(const Registers& registers) const;
  std::optional<Offset> find_start(const Registers& registers, Mode mode);
  Mark read_state(Offset offset);
  void add_loose_outcomes(const Mark& state, const Registers& registers);
  void mark_outside();
  bool begin_coasting(const Registers& registers, Mode mode);
  void end_coasting();
  void start_translated(Registers& registers, Mode mode, Offset start);

  Tracer& tracer_;
  Recorder& recorder_;
  Thread& thread_;
  Process& process_;
  Style style_;
  bool must_step_ = false;
  Address rseq_field_ = 0;
  std::optional<Coasting> coasting_;
  bool coasts_ = false;
  std::uint64_t reviewed_size_ = 0;  // of the trace
  std::optional<Context> context_;
  std::optional<RingReader> reader_;
  std::optional<Server> server_;
};

}  // namespace hwtrace::capture::soft
