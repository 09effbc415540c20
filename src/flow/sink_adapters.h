#pragma once

#include "flow/hop_table.h"
#include "flow/scene.h"
#include "flow/sink.h"
#include "hwtrace/read_options.h"

namespace hwtrace::flow {

// Passes on what is selected, and a context only once something runs in it.
class SelectingSink final : public Sink {
 public:
  SelectingSink(Sink& next, const Selection& selection, Nanoseconds from, Nanoseconds to)
      : next_(next), selection_(selection), from_(from), to_(to) {}

  void on_context(const Context& context, Nanoseconds time) override;
  void on_hops(std::span<const Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;
  Summariser* summariser() override { return next_.summariser(); }
  void on_summaries(std::span<const Summary> summaries, Nanoseconds time) override;
  void on_timed_summaries(std::span<const Summary> summaries, const Nanoseconds* times) override;
  bool is_selected() const { return selected_; }

 private:
  bool admit(Nanoseconds time);

  Sink& next_;
  const Selection& selection_;
  Nanoseconds from_;
  Nanoseconds to_;
  const Context* context_ = nullptr;
  const Context* told_ = nullptr;
  bool selected_ = false;
};

// Sideband puts a thread switch a little before or after the place where it happens. In a trace
// of the kernel, this moves it to the entry of __switch_to, so that both stacks stay whole.
// One for each stream.
class SwitchAligningSink final : public Sink {
 public:
  SwitchAligningSink(Sink& next, const Scene& scene, std::size_t stream)
      : next_(next), scene_(scene), stream_(stream), switch_address_(scene.switch_address()) {}

  void on_context(const Context& context, Nanoseconds time) override;
  void on_hops(std::span<const Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;

 private:
  void tell(const Context& context, Nanoseconds time);
  void on_switch(Nanoseconds time);

  Sink& next_;
  const Scene& scene_;
  std::size_t stream_;
  Address switch_address_;
  const Context* by_time_ = nullptr;  // what the sideband says
  const Context* told_ = nullptr;
  bool in_kernel_ = false;
  bool at_switch_ = false;  // the last hop went there
};

// Gives a CountSink the gaps, and counts the hops of an ordered flow for it.
class CountingSink final : public Sink {
 public:
  void set_output(CountSink& output) { output_ = &output; }
  void on_context(const Context& context, Nanoseconds time) override;
  void on_hops(std::span<const Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;

  // Ends a stretch of flow; `runs_on` says whether its last hop arrived.
  void finish(bool runs_on);
  void flush() { output_->on_counts(hops_); }

 private:
  void cut_last_hop();

  CountSink* output_ = nullptr;
  const Context* context_ = nullptr;
  HopTable hops_;
  const Hop* last_ = nullptr;
  Nanoseconds time_ = 0;
};

}  // namespace hwtrace::flow
