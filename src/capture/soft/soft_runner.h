#pragma once

#include "capture/ptrace/tracer.h"
#include "capture/soft/coasting.h"
#include "capture/soft/server.h"

namespace hwtrace::capture::soft {

Style style_for(const RecordOptions& options);

// What the SoftRunners of one address space share.
struct SoftProcess {
  Coasters coasters;
  std::optional<Translations> translations;  // once a thread has needed them
};

// Runs a thread in its process's code cache.
class SoftRunner final : public Runner {
 public:
  SoftRunner(Tracer& tracer, Recorder& recorder, Thread& thread, bool may_coast);
  ~SoftRunner() override;

  Pace enter(Registers& registers) override;
  void leave(Registers& registers) override;
  void hit_breakpoint() override;
  void lose() override;
  void flush() override;
  bool wants_stop() override;
  std::string why_release(const Registers& registers) const override;

 private:
  void set_up();
  void follow_rseq();
  bool make_room();
  bool restarts_plain_syscall(const Registers& registers) const;
  std::optional<Offset> find_start(const Registers& registers, Mode mode);
  Mark read_state(Offset offset);
  void add_loose_outcomes(const Mark& state, const Registers& registers);
  void mark_outside();
  Pace try_coasting(const Registers& registers, bool must_step);
  void start_translated(Registers& registers, Mode mode, Offset start);

  Tracer& tracer_;
  Recorder& recorder_;
  Thread& thread_;
  Process& process_;
  SoftProcess& shared_;
  std::optional<Translations>& translations_;
  Style style_;
  bool must_step_ = false;
  std::optional<Coasting> coasting_;
  std::uint64_t reviewed_size_ = 0;  // of the trace
  std::optional<Context> context_;
  std::optional<RingReader> reader_;
  std::optional<Server> server_;
};

}  // namespace hwtrace::capture::soft
