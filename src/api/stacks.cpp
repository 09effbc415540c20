#include "api/stacks.h"

#include <algorithm>

namespace hwtrace {
namespace {

// A thread can decode ahead of its turn by one batch, which should hold a piece. Alone, it does
// better with a batch that stays in the cache.
std::size_t batch_steps(unsigned workers, bool inlined) {
  constexpr std::size_t lone_steps = 16 << 10;
  // Inlined calls come with an aside for nearly each step, and do not fold.
  const std::size_t steps_of_all_threads = inlined ? 512 << 10 : 1 << 20;
  return workers == 1 ? lone_steps : steps_of_all_threads / workers;
}

// A byte of trace makes at most about one step. Each piece first replays a PSB period.
std::uint64_t piece_bytes(unsigned threads, bool inlined) {
  constexpr std::size_t lone_bytes = 2 << 20;
  constexpr std::size_t least_bytes = 256 << 10;
  return threads == 1 ? lone_bytes : std::max(least_bytes, batch_steps(threads, inlined));
}

analysis::Births births_of(const flow::Scene& scene) {
  analysis::Births births;
  for (const recording::Change& change : scene.recording().changes) {
    const auto* fork = std::get_if<recording::Fork>(&change.what);
    if (fork == nullptr || fork->parent_pid == change.task.pid) continue;
    births[{change.task.machine, change.task.pid}] = {fork->parent_pid, fork->parent_tid,
                                                      change.time};
  }
  return births;
}

}  // namespace

StackPasses::StackPasses(const Trace& trace, const Query& query, const StackOptions& options,
                         flow::Order order, unsigned expected_passes)
    : decoding_(trace, query, order, piece_bytes(thread_count(query.threads), options.inlined)),
      births_(births_of(scene_of(trace))),
      expected_passes_(expected_passes) {
  const unsigned workers = decoding_.workers();
  const std::size_t batch = batch_steps(workers, options.inlined);
  while (makers_.size() < workers) makers_.emplace_back(functions_, options.inlined, batch);
}

bool StackPasses::run(analysis::StackListener& listener, const Hooks& hooks) {
  analysis::StackTracker tracker(listener, functions_, births_, roots_);
  Turns turns;
  const auto job = [&](const flow::Piece& piece, std::size_t index, unsigned worker) {
    makers_[worker].start([&](analysis::Steps steps, bool is_last) {
      turns.wait(index);
      if (const auto forgotten = makers_[worker].take_forgotten_sites()) {
        auto keeper = std::make_unique<analysis::SiteKeeper>();
        tracker.keep_sites(*keeper);
        kept_sites_ = std::move(keeper);
      }
      tracker.feed(steps);
      if (is_last && index + 1 == decoding_.plan().size()) tracker.finish();
      if (hooks.after_batch) hooks.after_batch(worker, is_last);
    });
    decoding_.decoder(worker).decode(
        piece, hooks.wrap ? hooks.wrap(makers_[worker], index, worker) : makers_[worker]);
    makers_[worker].finish();
    turns.pass();
    if (hooks.after_piece) hooks.after_piece(worker);
  };
  std::vector<Turns*> all_turns = hooks.turns;
  all_turns.push_back(&turns);
  decoding_.run(all_turns, job, passes_, std::max(expected_passes_, passes_ + 1));

  findings_ = {};
  tracker.add_findings(findings_);
  has_coroutines_ = tracker.has_coroutines();
  if (passes_++ != 0) return true;
  roots_ = tracker.take_grown_roots();
  return roots_.empty();
}

void add_timing_notes(const Trace& trace, Findings& findings) {
  const recording::Note* slowed = scene_of(trace).recording().note(recording::NoteKind::slowed);
  if (slowed != nullptr && is_timed(trace)) findings.notes.push_back(printable(slowed->text));
}

}  // namespace hwtrace
