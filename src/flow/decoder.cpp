#include "flow/decoder.h"

#include <algorithm>
#include <queue>

#include "base/parallel.h"
#include "flow/coresight.h"
#include "flow/pt_counter.h"
#include "flow/selection.h"
#include "flow/sink_adapters.h"

namespace hwtrace::flow {
namespace {

// The memos of all threads together, and the least that is worth having.
constexpr std::size_t total_memo_bytes = 256 << 20;
constexpr std::size_t min_memo_bytes = 8 << 20;

// Code that has not run for this much trace is probably that of a process that has ended.
constexpr std::uint64_t idle_bytes_of_all_threads = 16 << 20;
constexpr std::size_t idle_hops_of_all_threads = 200'000;

// Phrases pay only in a decoder that is given buffer after buffer.
constexpr std::uint64_t least_bytes_before_phrases = 1 << 20;

std::size_t memo_bytes(const DecodeOptions& options) {
  if (!options.memo) return 0;
  return std::max(min_memo_bytes, total_memo_bytes / thread_count(options.threads));
}

// A StreamDecoder, and the adapter that it may need before the sink.
struct Feed {
  std::unique_ptr<Sink> adapter;
  std::unique_ptr<StreamDecoder> decoder;
};

// Gives each feed its turn for as long as it is the earliest. Of equal times, the first feed's
// come first, so that the order does not depend on where pieces begin.
void merge_by_time(std::vector<Feed>& feeds, Nanoseconds to) {
  using Turn = std::pair<Nanoseconds, std::size_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  for (std::size_t feed = 0; feed < feeds.size(); ++feed) turns.emplace(0, feed);
  while (!turns.empty()) {
    const std::size_t feed = turns.top().second;
    turns.pop();
    const Nanoseconds until =
        turns.empty() ? to : turns.top().first + (feed < turns.top().second ? 1 : 0);
    const Nanoseconds next = feeds[feed].decoder->advance(std::min(until, to));
    if (next < to) {
      turns.emplace(next, feed);
    } else {
      feeds[feed] = {};
    }
  }
}

}  // namespace

struct Decoder::State {
  State(const Scene& scene_to_decode, DecodeOptions decode_options, Resume resume_rule)
      : scene(scene_to_decode),
        options(std::move(decode_options)),
        resume(resume_rule),
        pt(store, memo_bytes(options)) {}

  const recording::Stream& stream_of(const StreamPart& part) const {
    return scene.recording().streams[part.stream];
  }

  Feed open(const StreamPart& part, const Piece& piece, Sink& sink, bool with_time) {
    const recording::Stream& stream = stream_of(part);
    Feed feed;
    if (stream.protocol == recording::Protocol::coresight) {
      return {.decoder = make_coresight_decoder(scene, part.stream, arm, sink)};
    }
    if (stream.timed && stream.cpu != -1 && scene.switch_address() != no_address) {
      feed.adapter = std::make_unique<SwitchAligningSink>(sink, scene, part.stream);
    }
    // Only a timed stream can be searched for the ends of a time window.
    with_time = with_time || (!stream.timed && (piece.from != 0 || piece.to != end_of_time));
    feed.decoder = std::make_unique<PtDecoder>(
        PtDecoder::Task{scene, stream, part, selection, piece.from, resume, with_time}, pt,
        feed.adapter ? *feed.adapter : sink);
    return feed;
  }

  bool holds_much_idle_code() const {
    const unsigned threads = thread_count(options.threads);
    return pt.idle_hops(idle_bytes_of_all_threads / threads) > idle_hops_of_all_threads / threads;
  }

  // The memo counts every hop that it passes, so it serves only a part that is wanted whole.
  bool memo_can_count(const StreamPart& part, const Piece& piece) const {
    const auto is_selected = [&](const Context* context) { return selects(selection, *context); };
    if (stream_of(part).protocol != recording::Protocol::intel_pt) return false;
    return piece.from == 0 && piece.to == end_of_time &&
           std::ranges::all_of(scene.contexts_of(part.stream), is_selected);
  }

  const Scene& scene;
  DecodeOptions options;
  const Selection& selection = options.selection;
  Resume resume;
  BlockStore store;
  PtKnowledge pt;
  PtCounter pt_counter{scene, selection, resume, pt};
  ArmCode arm{store};
  CountingSink counter;
};

Decoder::Decoder(const Scene& scene, const DecodeOptions& options, Resume resume)
    : state_(std::make_unique<State>(scene, options, resume)) {}

Decoder::~Decoder() = default;

void Decoder::start_again() {
  state_ = std::make_unique<State>(state_->scene, state_->options, state_->resume);
}

void Decoder::decode(const Piece& piece, Sink& sink, bool with_time) {
  if (state_->holds_much_idle_code()) {
    sink.forget_blocks();
    start_again();
  }
  SelectingSink selected(sink, state_->selection, piece.from, piece.to);
  std::vector<Feed> feeds;
  for (const StreamPart& part : piece.parts) {
    Feed feed = state_->open(part, piece, selected, with_time || piece.merged);
    if (piece.merged) {
      feeds.push_back(std::move(feed));
    } else {
      feed.decoder->advance(piece.to);
    }
  }
  merge_by_time(feeds, piece.to);
}

void Decoder::count(const Piece& piece, CountSink& sink) {
  if (state_->holds_much_idle_code()) {
    finish_counts(sink);
    sink.forget_blocks();
    start_again();
  }
  state_->counter.set_output(sink);
  for (const StreamPart& part : piece.parts) {
    if (state_->memo_can_count(part, piece)) {
      state_->pt_counter.count(state_->stream_of(part), part, sink);
      continue;
    }
    SelectingSink selected(state_->counter, state_->selection, piece.from, piece.to);
    const Feed feed = state_->open(part, piece, selected, false);
    feed.decoder->advance(piece.to);
    state_->counter.finish(selected.is_selected() && feed.decoder->runs_on());
  }
}

void Decoder::flush_counts(CountSink& sink) {
  state_->pt.flush_counts(sink);
  state_->counter.set_output(sink);
  state_->counter.flush();
}

void Decoder::finish_counts(CountSink& sink) {
  state_->pt.memo().clear();
  flush_counts(sink);
}

void Decoder::decode(const recording::Stream& stream, Sink& sink) {
  const StreamPart whole{0, 0, stream.bytes.size()};
  PtDecoder({state_->scene, stream, whole, state_->selection, 0, state_->resume}, state_->pt, sink)
      .advance(end_of_time);
}

void Decoder::count(const recording::Stream& stream, CountSink& sink) {
  state_->pt.memo().fetch_tables(stream.bytes.size());
  const bool repeats = state_->pt.memo().trace_bytes() >= least_bytes_before_phrases;
  state_->pt_counter.set_phrasing(repeats ? Phrasing::if_useful : Phrasing::never);
  state_->pt_counter.count(stream, {0, 0, stream.bytes.size()}, sink);
}

}  // namespace hwtrace::flow
