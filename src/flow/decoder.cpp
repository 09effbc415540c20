#include "flow/decoder.h"

#include <algorithm>
#include <queue>

#include "base/parallel.h"
#include "flow/coresight.h"
#include "flow/pt_decoder.h"
#include "flow/selection.h"
#include "flow/sink_adapters.h"

namespace hwtrace::flow {
namespace {

// The memos of all threads together, and the least that is worth having.
constexpr std::size_t total_memo_bytes = 256 << 20;
constexpr std::size_t min_memo_bytes = 8 << 20;

std::size_t memo_bytes(const DecodeOptions& options) {
  if (!options.memo) return 0;
  return std::max(min_memo_bytes, total_memo_bytes / std::max(2U, thread_count(options.threads)));
}

// A StreamDecoder, and the adapter that it may need before the sink.
struct Lane {
  std::unique_ptr<Sink> adapter;
  std::unique_ptr<StreamDecoder> decoder;
};

// Gives each lane its turn for as long as it is the earliest. Of equal times, the first lane's
// come first, so that the order does not depend on where pieces begin.
void merge_by_time(std::vector<Lane>& lanes, Nanoseconds to) {
  using Turn = std::pair<Nanoseconds, std::size_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  for (std::size_t lane = 0; lane < lanes.size(); ++lane) turns.emplace(0, lane);
  while (!turns.empty()) {
    const std::size_t lane = turns.top().second;
    turns.pop();
    const Nanoseconds until =
        turns.empty() ? to : turns.top().first + (lane < turns.top().second ? 1 : 0);
    const Nanoseconds next = lanes[lane].decoder->advance(std::min(until, to));
    if (next < to) {
      turns.emplace(next, lane);
    } else {
      lanes[lane] = {};
    }
  }
}

}  // namespace

struct Decoder::State {
  State(const Scene& scene_to_decode, const DecodeOptions& options, Resume resume_rule)
      : scene(scene_to_decode),
        selection(options.selection),
        resume(resume_rule),
        pt(store, memo_bytes(options)) {}

  const recording::Stream& stream_of(const StreamPart& part) const {
    return scene.recording().streams[part.stream];
  }

  Lane open(const StreamPart& part, const Piece& piece, Sink& sink, bool with_time) {
    const recording::Stream& stream = stream_of(part);
    Lane lane;
    if (stream.protocol == recording::Protocol::coresight) {
      return {.decoder = make_coresight_decoder(scene, part.stream, arm, sink)};
    }
    if (stream.timed && stream.cpu != -1 && scene.switch_address() != no_address) {
      lane.adapter = std::make_unique<SwitchAligningSink>(sink, scene, part.stream);
    }
    // Only a timed stream can be searched for the ends of a time window.
    with_time = with_time || (!stream.timed && (piece.from != 0 || piece.to != end_of_time));
    lane.decoder = std::make_unique<PtDecoder>(
        PtDecoder::Task{scene, stream, part, selection, piece.from, resume, with_time}, pt,
        lane.adapter ? *lane.adapter : sink);
    return lane;
  }

  // The memo counts every hop that it passes, so it serves only a part that is wanted whole.
  bool memo_can_count(const StreamPart& part, const Piece& piece) const {
    const auto is_selected = [&](const Context* context) { return selects(selection, *context); };
    if (stream_of(part).protocol != recording::Protocol::intel_pt) return false;
    return piece.from == 0 && piece.to == end_of_time &&
           std::ranges::all_of(scene.contexts_of(part.stream), is_selected);
  }

  void count_in_memo(const recording::Stream& stream, const StreamPart& part) {
    PtDecoder decoder({scene, stream, part, selection, 0, resume, false, true}, pt, counter);
    decoder.advance(end_of_time);
    decoder.runs_on();
  }

  const Scene& scene;
  Selection selection;
  Resume resume;
  BlockStore store;
  PtKnowledge pt;
  ArmCode arm{store};
  CountingSink counter;
};

Decoder::Decoder(const Scene& scene, const DecodeOptions& options, Resume resume)
    : state_(std::make_unique<State>(scene, options, resume)) {}

Decoder::~Decoder() = default;

void Decoder::decode(const Piece& piece, Sink& sink, bool with_time) {
  SelectingSink selected(sink, state_->selection, piece.from, piece.to);
  std::vector<Lane> lanes;
  for (const StreamPart& part : piece.parts) {
    Lane lane = state_->open(part, piece, selected, with_time || piece.merged);
    if (piece.merged) {
      lanes.push_back(std::move(lane));
    } else {
      lane.decoder->advance(piece.to);
    }
  }
  merge_by_time(lanes, piece.to);
}

void Decoder::count(const Piece& piece, CountSink& sink) {
  state_->counter.set_output(sink);
  for (const StreamPart& part : piece.parts) {
    if (state_->memo_can_count(part, piece)) {
      state_->count_in_memo(state_->stream_of(part), part);
      continue;
    }
    SelectingSink selected(state_->counter, state_->selection, piece.from, piece.to);
    const Lane lane = state_->open(part, piece, selected, false);
    lane.decoder->advance(piece.to);
    state_->counter.finish(selected.is_selected() && lane.decoder->runs_on());
  }
}

void Decoder::flush_counts(CountSink& sink) {
  state_->pt.memo().flush(sink);
  state_->counter.set_output(sink);
  state_->counter.flush();
}

void Decoder::decode(const recording::Stream& stream, Sink& sink) {
  const StreamPart whole{0, 0, stream.bytes.size()};
  PtDecoder({state_->scene, stream, whole, state_->selection, 0, state_->resume}, state_->pt, sink)
      .advance(end_of_time);
}

void Decoder::count(const recording::Stream& stream, CountSink& sink) {
  state_->counter.set_output(sink);
  state_->count_in_memo(stream, {0, 0, stream.bytes.size()});
}

}  // namespace hwtrace::flow
