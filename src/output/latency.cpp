#include "output/latency.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "output/columns.h"
#include "output/human.h"
#include "output/names.h"

namespace hwtrace::output {
namespace {

using analysis::CallTree;
using Bin = analysis::LatencyMeter::Bin;
using Dissection = analysis::CallDissector::Dissection;

constexpr std::pair<const char*, double> percentiles[] = {
    {"min", 0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}};

std::uint64_t calls_in(std::span<const Bin> bins) {
  std::uint64_t calls = 0;
  for (const Bin& bin : bins) calls += bin.calls;
  return calls;
}

// The neighbours of `amount` in the series 1, 2, 5, 10...; 0 stands alone.
std::pair<std::uint64_t, std::uint64_t> bucket_of(std::uint64_t amount) {
  if (amount == 0) return {};
  std::uint64_t power = 1;
  while (amount / power >= 10) power *= 10;
  if (amount / power < 2) return {power, 2 * power};
  return amount / power < 5 ? std::pair(2 * power, 5 * power) : std::pair(5 * power, 10 * power);
}

// A callee of a slow call, beside the same one in the median call.
struct Excess {
  std::string name;
  std::size_t depth = 0;
  CallTree::Node slow;
  CallTree::Node usual;
  std::uint64_t extra = 0;
};

class Comparison {
 public:
  Comparison(const Latencies& latencies, const Dissection& slow)
      : latencies_(latencies),
        slow_(slow.tree),
        usual_(latencies.dissections[0].tree),
        children_(slow_.nodes.size()) {
    for (std::uint32_t node = 1; node < slow_.nodes.size(); ++node)
      children_[slow_.nodes[node].parent].push_back(node);
    add(0, 0, 0);
  }

  // Each under its caller, the dearest first. The first is the call itself.
  std::vector<Excess> rows;

  // The chain of callees that each hold most of the extra.
  std::span<const Excess> culprits() const {
    std::size_t count = 1;
    while (count < rows.size() && rows[count].depth == count &&
           2 * rows[count].extra > rows[0].extra)
      ++count;
    return std::span(rows).first(count);
  }

  // The first on that chain that the median call does not call, else its last.
  const Excess& at_fault() const {
    const auto chain = culprits();
    const auto first_new =
        std::ranges::find(chain, 0U, [](const Excess& row) { return row.usual.calls; });
    return first_new != chain.end() ? *first_new : chain.back();
  }

 private:
  static constexpr std::size_t most_rows = 24;
  static constexpr std::uint64_t least_share = 20;  // one in this many

  CallTree::Node usual_node(std::optional<std::uint32_t> node) const {
    return node ? usual_.nodes[*node] : CallTree::Node();
  }

  std::uint64_t extra_of(std::uint32_t node, std::optional<std::uint32_t> usual) const {
    const std::uint64_t amount = latencies_.meter.amount_of(slow_.nodes[node].self);
    return amount - std::min(amount, latencies_.meter.amount_of(usual_node(usual).self));
  }

  void add(std::uint32_t node, std::optional<std::uint32_t> usual, std::size_t depth) {
    const std::string& name = node == 0
                                  ? latencies_.options.function
                                  : latencies_.functions.all()[slow_.nodes[node].function].name;
    rows.push_back({name, depth, slow_.nodes[node], usual_node(usual), extra_of(node, usual)});
    const auto counterpart = [&](std::uint32_t child) {
      const std::uint32_t found = usual ? usual_.find(*usual, slow_.nodes[child].function) : 0;
      return found != 0 ? std::optional(found) : std::nullopt;
    };
    const auto extra = [&](std::uint32_t child) { return extra_of(child, counterpart(child)); };
    std::ranges::stable_sort(children_[node], std::greater<>(), extra);
    for (const std::uint32_t child : children_[node]) {
      if (rows.size() == most_rows || extra(child) <= rows[0].extra / least_share) break;
      add(child, counterpart(child), depth + 1);
    }
  }

  const Latencies& latencies_;
  const CallTree& slow_;
  const CallTree& usual_;
  std::vector<std::vector<std::uint32_t>> children_;
};

class LatencyText {
 public:
  LatencyText(const Latencies& latencies, bool colour) : all_(latencies), paint_{colour} {}

  std::string text() const {
    std::string text = summary() + '\n' + histogram();
    for (std::size_t rank = 1; rank < all_.dissections.size() && rank <= all_.options.slowest;
         ++rank) {
      text += slow_call(rank);
    }
    return text;
  }

 private:
  std::string amount(std::uint64_t value) const {
    return all_.timed ? duration_text(value) : count_text(value);
  }
  std::string amount(const analysis::Cost& cost) const {
    return amount(all_.meter.amount_of(cost));
  }
  std::string with_unit(std::uint64_t value) const {
    return all_.timed ? duration_text(value) : counted(value, "instruction");
  }

  std::string summary() const {
    const std::uint64_t calls = calls_in(all_.bins);
    std::vector<Table::Heading> headings;
    std::vector<std::string> cells;
    for (const auto& [title, share] : percentiles) {
      headings.push_back({title, true, Ink::number});
      cells.push_back(amount(percentile(all_.bins, share).amount));
    }
    headings.push_back({"max", true, Ink::number});
    cells.push_back(amount(all_.meter.slowest[0].cost));
    Table table(headings);
    table.add(cells);
    return fmt::format("{}: {}, {} in all, {} on average\n\n{}",
                       paint_(Ink::bold, printable(all_.options.function)), counted(calls, "call"),
                       with_unit(all_.meter.total), amount(all_.meter.total / calls),
                       table.text(paint_, "  "));
  }

  std::string histogram() const {
    constexpr std::uint64_t widest_bar = 40;
    std::map<std::uint64_t, std::uint64_t> buckets;  // by their lower end
    for (const Bin& bin : all_.bins) buckets[bucket_of(bin.amount).first] += bin.calls;
    const std::uint64_t most =
        std::ranges::max_element(buckets, {}, [](const auto& each) { return each.second; })->second;
    Table table({{"from"}, {"below"}, {"calls"}, {"", false, Ink::name}});
    std::uint64_t reached = 0;
    for (const auto& [from, calls] : buckets) {
      if (reached != 0 && reached != from) table.add({amount(reached), amount(from), "0"});
      reached = bucket_of(from).second;
      std::string bar;
      for (std::uint64_t i = 0; i < calls * widest_bar / most; ++i) bar += "█";
      table.add({amount(from), from == 0 ? "" : amount(reached), count_text(calls),
                 bar.empty() ? "▏" : bar});
    }
    return table.text(paint_, "  ");
  }

  std::string verdict(const Comparison& comparison) const {
    const Excess& culprit = comparison.at_fault();
    const std::string share =
        percent_text(std::min(culprit.extra, comparison.rows[0].extra), comparison.rows[0].extra);
    const std::string name = paint_(Ink::warning, printable(culprit.name));
    const std::string extra = with_unit(comparison.rows[0].extra);
    if (culprit.depth == 0) {
      return comparison.rows.size() == 1
                 ? fmt::format("The extra {} is in {} itself.", extra, name)
                 : fmt::format("No one callee of {} holds most of the extra {}.", name, extra);
    }
    std::string why;
    if (culprit.usual.calls == 0) {
      why = ", which the median call does not call";
    } else if (culprit.usual.calls != culprit.slow.calls) {
      why = fmt::format(": {} against {}", counted(culprit.slow.calls, "call"),
                        count_text(culprit.usual.calls));
    }
    return fmt::format("{} of the extra {} is in {}{}.", share, extra, name, why);
  }

  std::string slow_call(std::size_t rank) const {
    const analysis::TimedCall& call = all_.dissections[rank].call;
    const Comparison comparison(all_, all_.dissections[rank]);
    if (comparison.rows[0].extra == 0) return {};
    Table table({{"extra", true, Ink::number},
                 {"this call"},
                 {"median"},
                 {"calls"},
                 {"median"},
                 {"instructions"},
                 {"callee", false, Ink::name}});
    for (const Excess& row : comparison.rows) {
      const bool is_new = row.usual.calls == 0;
      table.add({'+' + amount(row.extra), amount(row.slow.self),
                 is_new ? "-" : amount(row.usual.self), count_text(row.slow.calls),
                 count_text(row.usual.calls), count_text(row.slow.self.instructions),
                 std::string(2 * row.depth, ' ') + printable(row.name)});
    }
    const std::string thread =
        call.context->tid > 0 ? fmt::format(" --tid {}", call.context->tid) : "";
    const std::string zoom = all_.timed ? fmt::format("  to zoom in:{} --time {}..{}\n", thread,
                                                      call.start, call.end + 1)
                                        : "";
    return fmt::format("\n{} in {}\n  {}\n{}{}",
                       paint_(Ink::bold, fmt::format("Slowest #{}: {}", rank,
                                                     with_unit(all_.meter.amount_of(call.cost)))),
                       thread_title(*call.context), verdict(comparison), table.text(paint_, "  "),
                       paint_(Ink::faint, zoom));
  }

  const Latencies& all_;
  Palette paint_;
};

Columns latency_columns(const RowFormat& rows) {
  constexpr std::string_view names[] = {"calls", "total", "min", "p50",   "p90",
                                        "p99",   "p999",  "max", "callee"};
  return {rows, names};
}

}  // namespace

const Bin& percentile(std::span<const Bin> bins, double share) {
  const auto wanted =
      static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(calls_in(bins))));
  std::uint64_t calls = 0;
  for (const Bin& bin : bins) {
    calls += bin.calls;
    if (calls >= wanted) return bin;
  }
  return bins.back();
}

void check_latency_fields(const RowFormat& rows) { latency_columns(rows); }

void write_latency(const Latencies& latencies, Output& out) {
  if (latencies.options.rows.for_people())
    return out.write(LatencyText(latencies, out.colour).text());
  std::vector<std::uint64_t> numbers = {calls_in(latencies.bins), latencies.meter.total};
  for (const auto& [title, share] : percentiles)
    numbers.push_back(percentile(latencies.bins, share).amount);
  numbers.push_back(latencies.meter.amount_of(latencies.meter.slowest[0].cost));
  const Comparison comparison(latencies, latencies.dissections[1]);
  TextBuffer text;
  latency_columns(latencies.options.rows).add_row(text, [&](std::size_t field, const Cell& cell) {
    field < numbers.size() ? cell.number(numbers[field]) : cell.text(comparison.at_fault().name);
  });
  out.write(text.view());
}

}  // namespace hwtrace::output
