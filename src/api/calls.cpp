#include <algorithm>

#include "api/stacks.h"
#include "output/call_rows.h"

namespace hwtrace {
namespace {

using analysis::CallRow;

// The passes that list the calls of a query.
class CallListing {
 public:
  CallListing(const Trace& trace, const Query& query, const CallsOptions& options,
              flow::Order order, bool with_stacks)
      : passes_(trace, query, options, order, 2),
        lister_(options, workers() == 1 ? lone_chunk_calls : calls_of_all_threads / workers(),
                with_stacks) {
    passes_.run(lister_, {.after_batch = [&](std::size_t, unsigned, bool ends_piece) {
                  lister_.end_chunk(ends_piece);
                }});
  }

  StackPasses& passes() { return passes_; }
  unsigned workers() { return passes_.decoding().workers(); }

  // Calls take(rows, piece, worker, ends_piece) in order. It may swap the rows for empty ones.
  template <typename Take>
  Findings list(Take take, StackPasses::Hooks hooks = {}) {
    if (!passes_.findings().decoded) return passes_.findings();
    lister_.start_listing(passes_.functions());
    hooks.after_batch = [&](std::size_t piece, unsigned worker, bool ends_piece) {
      if (!lister_.end_chunk(ends_piece)) return;
      take(lister_.rows(), piece, worker, ends_piece);
      lister_.rows().clear();
    };
    passes_.run(lister_, hooks);
    return passes_.findings();
  }

 private:
  static constexpr std::size_t lone_chunk_calls = 8 << 10;
  static constexpr std::size_t calls_of_all_threads = 256 << 10;

  StackPasses passes_;
  analysis::CallLister lister_;
};

struct CallWorker {
  std::unique_ptr<output::CallPrinter> printer;
  output::OrderedText text;
  std::vector<CallRow> rows;
  CallRow previous;
};

Findings print_calls(CallListing& listing, const CallsOptions& options, bool timed, Output& out) {
  Turns turns;
  std::vector<CallWorker> workers;
  while (workers.size() < listing.workers()) {
    workers.push_back(
        {output::make_call_printer(options, out.colour, timed), {out, turns, listing.workers()}});
  }
  const auto print = [&](std::size_t piece, CallWorker& worker) {
    worker.text.begin_job(piece);
    worker.printer->print(worker.rows, worker.previous, worker.text);
  };
  CallRow last_printed;
  const auto take = [&](std::vector<CallRow>& rows, std::size_t piece, unsigned number,
                        bool ends_piece) {
    CallWorker& worker = workers[number];
    worker.rows.swap(rows);
    worker.previous = last_printed;
    const auto last =
        std::find_if(worker.rows.rbegin(), worker.rows.rend(),
                     [&](const CallRow& row) { return output::is_printed(row, options); });
    if (last != worker.rows.rend()) last_printed = *last;
    if (!ends_piece) print(piece, worker);
  };
  const auto after_piece = [&](std::size_t piece, unsigned number) {
    print(piece, workers[number]);
    workers[number].text.end_job();
  };
  return listing.list(take, {.turns = &turns, .after_piece = after_piece});
}

bool has_a_stream_for_each_thread(const Trace& trace) {
  const auto& streams = scene_of(trace).recording().streams;
  return streams.size() > 1 &&
         std::ranges::all_of(streams, [](const auto& each) { return each.tid != -1; });
}

}  // namespace

Findings write_calls(const Trace& trace, const Query& query, const CallsOptions& options,
                     Output& out) {
  const bool with_stacks = output::make_call_printer(options, false, false)->needs_stacks();
  if (options.min_duration != 0) require_times(trace, "--min-duration");
  std::optional<CallListing> listing;
  // A tree reads best thread after thread, but coroutines can move between threads.
  if (options.rows.for_people() && has_a_stream_for_each_thread(trace)) {
    listing.emplace(trace, query, options, flow::Order::by_stream, with_stacks);
  }
  if (!listing || listing->passes().has_coroutines()) {
    listing.emplace(trace, query, options, flow::Order::by_time, with_stacks);
  }
  Findings findings = print_calls(*listing, options, is_timed(trace), out);
  if (options.rows.for_people() && findings.decoded) add_timing_notes(trace, findings);
  return findings;
}

Findings for_each_call(const Trace& trace, const Query& query, const CallsOptions& options,
                       const std::function<void(const CallRecord&)>& visit) {
  CallListing listing(trace, query, options, flow::Order::by_time, false);
  return listing.list([&](const std::vector<CallRow>& rows, std::size_t, unsigned, bool) {
    for (const CallRow& row : rows) {
      if (row.kind == CallRow::Kind::gap || !output::is_printed(row, options)) continue;
      const flow::Context& who = *row.context;
      visit({who.machine, who.vcpu, who.pid, who.tid, row.stack, row.depth, row.function->name,
             row.function->module_path(), row.start, row.duration, row.instructions,
             (row.flags & analysis::tail_call) != 0, (row.flags & analysis::uncertain) != 0,
             (row.flags & analysis::entry_unseen) == 0 && row.ending != analysis::Ending::unseen});
    }
  });
}

}  // namespace hwtrace
