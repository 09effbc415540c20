#include "output/profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "output/human.h"
#include "output/names.h"

namespace hwtrace::output {
namespace {

using analysis::Profile;

enum ProfileField { symbol, module, calls, instructions, total_instructions, time, total_time };
constexpr std::string_view profile_fields[] = {
    "symbol", "module", "calls", "instructions", "total_instructions", "time", "total_time"};
constexpr std::size_t most_threads_shown = 8;

}  // namespace

FunctionList::FunctionList(const analysis::Counts& counts) {
  const auto costs = analysis::function_counts(counts);
  for (std::size_t i = 0; i < costs.size(); ++i) {
    const analysis::Counts::Function& function = counts.functions[i];
    rows_.push_back({{function.name, counts.modules[function.module].path, function.start},
                     {costs[i].entries, {0, costs[i].instructions}}});
  }
  sort();
}

FunctionList::FunctionList(const Profile& profile, Measure by) : profile_(&profile), by_(by) {
  const auto totals = profile.function_totals();
  for (std::size_t i = 0; i < totals.size(); ++i)
    rows_.push_back({profile.functions[i], totals[i]});
  sort();
}

void FunctionList::sort() {
  for (const Row& row : rows_) whole_ += row.totals.self;
  std::ranges::sort(rows_, [&](const Row& a, const Row& b) {
    const auto cost = [&](const Row& row) {
      return std::pair(amount_of(row.totals.self, by_), row.totals.self.instructions);
    };
    return cost(a) != cost(b) ? cost(a) > cost(b) : a.function < b.function;
  });
}

Columns FunctionList::columns(const RowFormat& rows, bool with_stacks) {
  return {rows, profile_fields,
          with_stacks ? std::size(profile_fields) : std::size_t{total_instructions}};
}

bool FunctionList::needs_stacks(const RowFormat& rows) {
  const Columns chosen = columns(rows, false);
  return chosen.has(total_instructions) || chosen.has(time) || chosen.has(total_time);
}

std::string FunctionList::threads_text(bool colour) const {
  if (profile_ == nullptr || profile_->threads.size() < 2) return {};
  const auto& threads = profile_->threads;
  Table table({{"time", true, Ink::number}, {"instructions"}, {"thread", false, Ink::name}});
  for (const auto& [title, cost] : profile_->busiest_threads(most_threads_shown)) {
    table.add(
        {profile_->timed ? duration_text(cost.time) : "-", count_text(cost.instructions), title});
  }
  if (threads.size() > most_threads_shown)
    table.add({"", "", fmt::format("and {} more", threads.size() - most_threads_shown)});
  return table.text({colour}) + '\n';
}

std::string FunctionList::guests_text(bool colour) const {
  if (profile_ == nullptr || profile_->guests.empty()) return {};
  Table table({{"VM exits"},
               {"in guest", true, Ink::number},
               {"in host", true, Ink::number},
               {"virtual CPU", false, Ink::name}});
  for (const auto& [title, runs] : profile_->guests) {
    table.add(
        {count_text(runs.exits), duration_text(runs.in_guest), duration_text(runs.in_host), title});
  }
  return table.text({colour}) + '\n';
}

std::string FunctionList::table_text(const TallyOptions& options, bool colour) const {
  const bool by_time = by_ == Measure::time;
  std::vector<Table::Heading> headings = {{"self%", true, Ink::number},
                                          {by_time ? "self" : "instructions"}};
  if (profile_ != nullptr)
    headings.insert(headings.end(), {{"total%", true, Ink::number}, {"total"}});
  if (by_time) headings.push_back({"instructions"});
  headings.insert(headings.end(),
                  {{"calls"}, {"function", false, Ink::name}, {"module", false, Ink::faint}});

  Table table(headings);
  for (const Row& row : rows_) {
    if (!analysis::selects_module(options.modules, row.function.module)) continue;
    std::vector<std::string> cells;
    const auto add_cost = [&](const analysis::Cost& cost) {
      cells.push_back(percent_text(amount_of(cost, by_), amount_of(whole_, by_)));
      cells.push_back(by_time ? duration_text(cost.time) : count_text(cost.instructions));
    };
    add_cost(row.totals.self);
    if (profile_ != nullptr) add_cost(row.totals.total);
    if (by_time) cells.push_back(count_text(row.totals.self.instructions));
    cells.insert(cells.end(), {count_text(row.totals.calls), printable(row.function.name),
                               printable(analysis::file_name_of(row.function.module))});
    table.add(std::move(cells));
  }
  const std::string duration =
      by_time ? ", " + duration_text(whole_.time) + " of thread time, waits included" : "";
  return Palette{colour}(Ink::bold,
                         fmt::format("{} in {}{}", counted(whole_.instructions, "instruction"),
                                     counted(rows_.size(), "function"), duration)) +
         "\n\n" + threads_text(colour) + guests_text(colour) + table.text({colour});
}

void FunctionList::write(const TallyOptions& options, Output& out) const {
  if (options.rows.for_people()) return out.write(table_text(options, out.colour));
  const Columns chosen = columns(options.rows, profile_ != nullptr);
  TextBuffer text;
  for (const Row& row : rows_) {
    if (!analysis::selects_module(options.modules, row.function.module)) continue;
    const auto& [count, self, total] = row.totals;
    const std::uint64_t numbers[] = {count, self.instructions, total.instructions, self.time,
                                     total.time};
    chosen.add_row(text, [&](std::size_t field, const Cell& cell) {
      if (field >= calls) return cell.number(numbers[field - calls]);
      cell.text(field == symbol ? row.function.name : row.function.module);
    });
    drain(text, out);
  }
  out.write(text.view());
}

void write_folded(const Profile& profile, Measure by, Output& out) {
  const auto& nodes = profile.tree.nodes;
  std::vector<std::string> names;
  names.reserve(profile.functions.size());
  for (const Profile::Function& function : profile.functions)
    names.push_back(frame_name(function.name));
  TextBuffer path;
  TextBuffer text;
  const auto enter = [&](std::span<const std::uint32_t> namesakes) {
    path.add(names[nodes[namesakes[0]].function]);
    std::uint64_t amount = 0;
    for (const std::uint32_t node : namesakes) amount += amount_of(nodes[node].self, by);
    if (amount != 0) {
      text.add(path.view());
      text.add(' ');
      text.add_decimal(amount);
      text.add('\n');
      drain(text, out);
    }
    path.add(';');
    return true;
  };
  profile.tree.walk(profile.name_ranks(), enter, [&](std::uint32_t node) {
    path.truncate(path.size() - names[nodes[node].function].size() - 1);
  });
  out.write(text.view());
}

}  // namespace hwtrace::output
