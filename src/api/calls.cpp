#include <algorithm>

#include "api/call_spill.h"
#include "api/stacks.h"
#include "output/call_rows.h"

namespace hwtrace {
namespace {

using analysis::CallChunk;
using analysis::CallReader;
using analysis::CallRow;

// Lists the calls of a query: from what the first pass has spilled, or else in a second.
class CallListing {
 public:
  using Visit = std::function<void(const CallReader& reader, const CallChunk& chunk,
                                   std::size_t number, unsigned worker)>;

  CallListing(const Trace& trace, const Query& query, const CallsOptions& options,
              flow::Order order, const analysis::CallDetails& details)
      : passes_(trace, query, options, order, 2),
        lister_(options, details, chunk_calls),
        chunks_(workers()),
        spill_(std::in_place, workers()) {
    run_pass({}, [&](std::size_t number, unsigned worker) {
      spill_->put(number, chunks_[worker], worker);
    });
    if (!lister_.is_listing() || !spill_->is_whole()) {
      lister_.stop_listing();
      spill_.reset();
    }
  }

  StackPasses& passes() { return passes_; }
  unsigned workers() { return passes_.decoding().workers(); }

  // Visits chunks side by side, as jobs that can take `turns` by their numbers.
  Findings list(const std::vector<Turns*>& turns, const Visit& visit) {
    if (!passes_.findings().decoded) return passes_.findings();
    const CallReader reader = lister_.end_first_pass(passes_.functions(), passes_.roots());
    const auto take = [&](std::size_t number, unsigned worker) {
      if (spill_) spill_->get(number, chunks_[worker], worker);
      visit(reader, chunks_[worker], number, worker);
    };
    if (spill_) {
      passes_.decoding().run_jobs(chunk_count_, turns, take, 1, 2);
    } else {
      run_pass(turns, take);
    }
    return passes_.findings();
  }

 private:
  static constexpr std::size_t chunk_calls = 16 << 10;

  // Calls take(number, worker) for each chunk; for a piece's last, after the turn has passed on.
  void run_pass(const std::vector<Turns*>& turns,
                const std::function<void(std::size_t, unsigned)>& take) {
    chunk_count_ = 0;
    std::vector<std::optional<std::size_t>> due(workers());
    const auto take_due = [&](unsigned worker) {
      if (const auto number = std::exchange(due[worker], std::nullopt)) take(*number, worker);
    };
    const auto end_batch = [&](unsigned worker, bool ends_piece) {
      if (!lister_.end_chunk(ends_piece, chunks_[worker])) return;
      if (spill_ && !spill_->is_whole()) lister_.stop_listing();
      if (lister_.is_listing() && !chunks_[worker].runs.empty()) due[worker] = chunk_count_++;
      if (!ends_piece) take_due(worker);
    };
    passes_.run(lister_, {.turns = turns, .after_batch = end_batch, .after_piece = take_due});
  }

  StackPasses passes_;
  analysis::CallLister lister_;
  std::vector<CallChunk> chunks_;  // by worker
  std::optional<CallSpill> spill_;
  std::size_t chunk_count_ = 0;
};

struct CallWorker {
  std::unique_ptr<output::CallPrinter> printer;
  output::OrderedText text;
};

Findings print_calls(CallListing& listing, const CallsOptions& options, bool timed, Output& out) {
  Turns text_turns;
  std::vector<CallWorker> workers;
  while (workers.size() < listing.workers()) {
    workers.push_back({output::make_call_printer(options, out.colour, timed),
                       {out, text_turns, listing.workers()}});
  }
  Turns heading_turns;
  analysis::CallOwner last_printed;
  const auto print = [&](const CallReader& reader, const CallChunk& chunk, std::size_t number,
                         unsigned worker) {
    const auto last = reader.last_owner(
        chunk, [&](const CallRow& row) { return output::is_printed(row, options); });
    heading_turns.wait(number);
    const auto previous = std::exchange(last_printed, last.value_or(last_printed));
    heading_turns.pass();

    auto& [printer, text] = workers[worker];
    text.begin_job(number);
    printer->print(reader, chunk, previous, text);
    text.end_job();
  };
  return listing.list({&heading_turns, &text_turns}, print);
}

CallRecord record_of(const CallRow& row) {
  const flow::Context& who = *row.owner.context;
  return {who.machine,
          who.vcpu,
          who.pid,
          who.tid,
          row.owner.stack,
          row.depth,
          row.function->name,
          row.function->module_path(),
          row.start,
          row.end.duration,
          row.end.instructions,
          (row.flags & analysis::tail_call) != 0,
          (row.flags & analysis::uncertain) != 0,
          (row.flags & analysis::entry_unseen) == 0 && row.end.ending != analysis::Ending::unseen};
}

bool has_a_stream_for_each_thread(const Trace& trace) {
  const auto& streams = scene_of(trace).recording().streams;
  return streams.size() > 1 &&
         std::ranges::all_of(streams, [](const auto& each) { return each.tid != -1; });
}

}  // namespace

Findings write_calls(const Trace& trace, const Query& query, const CallsOptions& options,
                     Output& out) {
  const analysis::CallDetails details = output::make_call_printer(options, false, false)->details();
  if (options.min_duration != 0) require_times(trace, "--min-duration");
  std::optional<CallListing> listing;
  // A tree reads best thread after thread, but coroutines can move between threads.
  if (options.rows.for_people() && has_a_stream_for_each_thread(trace)) {
    listing.emplace(trace, query, options, flow::Order::by_stream, details);
  }
  if (!listing || listing->passes().has_coroutines()) {
    listing.emplace(trace, query, options, flow::Order::by_time, details);
  }
  Findings findings = print_calls(*listing, options, is_timed(trace), out);
  if (options.rows.for_people() && findings.decoded) add_timing_notes(trace, findings);
  return findings;
}

Findings for_each_call(const Trace& trace, const Query& query, const CallsOptions& options,
                       const std::function<void(const CallRecord&)>& visit) {
  CallListing listing(trace, query, options, flow::Order::by_time, {.starts = true});
  Turns turns;
  return listing.list({&turns}, [&](const CallReader& reader, const CallChunk& chunk,
                                    std::size_t number, unsigned /*worker*/) {
    turns.wait(number);
    reader.for_each_row(chunk, [&](const CallRow& row) {
      if (row.kind != CallRow::Kind::gap && output::is_printed(row, options)) visit(record_of(row));
    });
    turns.pass();
  });
}

}  // namespace hwtrace
