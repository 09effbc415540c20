#include "output/flow_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "analysis/code.h"
#include "analysis/gaps.h"
#include "output/code_place.h"
#include "output/columns.h"
#include "output/human.h"
#include "output/source_files.h"

namespace hwtrace::output {
namespace {

struct ExecutedInstruction {
  CodePlace place;
  Isa isa = Isa::x86_64;
  BranchKind kind = BranchKind::none;
  Address target = no_address;
  bool taken = false;

  std::string text() const { return place.instruction_text(isa); }
};

std::vector<ExecutedInstruction> instructions_of(const flow::Hop& hop, bool branches) {
  const flow::Block& block = *hop.block;
  std::vector<ExecutedInstruction> all;
  all.reserve(branches ? 1 : block.instruction_count);
  analysis::for_each_instruction(block.start, analysis::sizes_of(block), [&](Address at, auto) {
    if (!branches || (at == block.last && hop.taken))
      all.push_back({{at, block.mapping}, block.isa});
  });
  if (!all.empty() && block.kind != BranchKind::none) {
    all.back().kind = block.kind;
    all.back().target = hop.target;
    all.back().taken = hop.taken;
  }
  return all;
}

CodePlace place_of(const Event& event, const Moment& moment) {
  if (event.at == no_address) return {};
  return {event.at, moment.context->space_of(event.at).find(event.at, event.time).mapping};
}

std::string detail_of(const Event& event) {
  if (event.kind == EventKind::gap) return std::string(name_of(event.reason));
  if (event.value == 0 && event.detail == 0) return event.resumed ? "resumed" : "";
  if (event.detail == 0) return fmt::format("{:x}", event.value);
  return fmt::format("{:x} {:x}", event.value, event.detail);
}

class FlowFieldRows : public FlowRows {
 public:
  explicit FlowFieldRows(const FlowOptions& options)
      : options_(options), columns_(options.rows, names, options.events ? taken : detail) {
    for (const Columns::Column& column : columns_.all()) {
      const bool varies = column.field >= time && column.field <= vcpu;
      if (!varies || stretches_.empty() || stretches_.back().fill == no_fill) {
        stretches_.push_back({{}, varies ? fill_count_++ : no_fill});
      }
      stretches_.back().columns.push_back(column);
    }
  }

  void describe(const flow::Hop& hop, Template& rows) override {
    for (const ExecutedInstruction& each : instructions_of(hop, options_.branches)) {
      add_row(rows, [&](std::size_t field, const Cell& cell) {
        switch (field) {
          case target:
            return cell.address(each.target);
          case kind:
            return cell.text(analysis::name_of(each.kind));
          case assembly:
            return cell.text(each.text());
          case taken:
            return cell.number(each.taken ? 1 : 0);
          default:
            return write_place(field, each.place, cell);
        }
      });
    }
  }

  void describe(const Event& event, const Moment& moment, Template& rows) override {
    if (!options_.events) return;
    add_row(rows, [&](std::size_t field, const Cell& cell) {
      switch (field) {
        case target:
          return cell.address(event.to);
        case kind:
          return cell.text(name_of(event.kind));
        case detail:
          return cell.text(detail_of(event));
        default:
          return write_place(field, place_of(event, moment), cell);
      }
    });
  }

  std::uint32_t fill_count() const override { return fill_count_; }

  void write_fill(std::uint32_t fill, const Moment& moment, TextBuffer& to) override {
    const flow::Context& who = *moment.context;
    const Cell cell(to, columns_.json());
    for (const auto& column : std::ranges::find(stretches_, fill, &Stretch::fill)->columns) {
      to.add(column.before);
      switch (column.field) {
        case time:
          cell.number(moment.time);
          break;
        case cpu:
          cell.signed_number(who.cpu);
          break;
        case pid:
          cell.signed_number(who.pid);
          break;
        case tid:
          cell.signed_number(who.tid);
          break;
        case comm:
          cell.text(who.comm);
          break;
        case machine:
          cell.signed_number(who.machine);
          break;
        default:
          cell.signed_number(who.vcpu);
      }
    }
  }

 private:
  enum Field {
    ip,
    target,
    kind,
    time,
    cpu,
    pid,
    tid,
    comm,
    machine,
    vcpu,
    symbol,
    module,
    line,
    assembly,
    detail,
    taken
  };
  static constexpr std::string_view names[] = {
      "ip",      "target", "kind",   "time",   "cpu",  "pid", "tid",    "comm",
      "machine", "vcpu",   "symbol", "module", "line", "asm", "detail", "taken"};
  static constexpr std::uint32_t no_fill = ~0U;

  // One column that depends on the code alone, or all neighbours that depend on the Moment.
  struct Stretch {
    std::vector<Columns::Column> columns;
    std::uint32_t fill = no_fill;
  };

  static void write_place(std::size_t field, const CodePlace& place, const Cell& cell) {
    if (field == ip) return cell.address(place.address);
    if (place.mapping == nullptr) return cell.none();
    if (field == symbol) return cell.text(place.symbol_name());
    if (field == module) return cell.text(place.mapping->module->path());
    const auto source = field == line ? place.line() : std::nullopt;
    source ? cell.text(line_text(*source, true)) : cell.none();
  }

  template <typename Fill>
  void add_row(Template& rows, Fill fill) const {
    for (const Stretch& stretch : stretches_) {
      if (stretch.fill != no_fill) {
        rows.add_hole(stretch.fill);
        continue;
      }
      rows.text.add(stretch.columns[0].before);
      fill(stretch.columns[0].field, Cell(rows.text, columns_.json()));
    }
    rows.text.add(columns_.row_end());
  }

  FlowOptions options_;
  Columns columns_;
  std::vector<Stretch> stretches_;
  std::uint32_t fill_count_ = 0;
};

class FlowTextRows : public FlowRows {
 public:
  explicit FlowTextRows(const FlowStyle& style)
      : style_(style), paint_{style.colour}, sources_(style.source_root) {}

  void describe(const flow::Hop& hop, Template& rows) override {
    for (const ExecutedInstruction& each : instructions_of(hop, style_.options.branches)) {
      if (style_.options.source) add_source(each.place, rows);
      add_line(each.place, style_.options.branches ? branch_text(each) : each.text(), rows);
    }
  }

  // Gaps show whether or not events were asked for.
  void describe(const Event& event, const Moment& moment, Template& rows) override {
    const bool is_gap = event.kind == EventKind::gap;
    if (!is_gap && !style_.options.events) return;
    std::string text = fmt::format("[{}] {}", name_of(event.kind), detail_of(event));
    if (text.ends_with(' ')) text.pop_back();
    if (event.to != no_address) text += fmt::format(" -> {:x}", event.to);
    if (is_gap) text += ": " + analysis::advice_for(event, *moment.context);
    add_line(place_of(event, moment), paint_(is_gap ? Ink::warning : Ink::place, text), rows);
  }

  std::uint32_t fill_count() const override { return 1; }

  void write_fill(std::uint32_t /*fill*/, const Moment& moment, TextBuffer& to) override {
    if (std::exchange(named_, moment.context) != moment.context) name_ = who_text(*named_);
    if (style_.colour) to.add("\x1b[2m");
    to.add(name_);
    if (style_.timed) {
      to.end_at(put_seconds(to.room(2 * max_number_size), moment.time));
      to.add(' ');
    }
    if (style_.colour) to.add("\x1b[m");
  }

  bool is_cacheable() const override { return !style_.options.source; }

 private:
  static constexpr std::size_t address_width = 16;
  static constexpr std::size_t label_width = 32;

  static std::string who_text(const flow::Context& who) {
    std::string text;
    if (who.machine != 0) text += fmt::format("vm {}/{} ", who.machine, who.vcpu);
    if (who.tid != -1) text += fmt::format("{:<15} {:>7} ", printable(who.comm), who.tid);
    if (who.cpu != -1) text += fmt::format("[{:03}] ", who.cpu);
    return text;
  }

  std::string branch_text(const ExecutedInstruction& branch) const {
    const image::Mapping* mapping = branch.place.mapping;
    std::string text = fmt::format("{:<13}", analysis::name_of(branch.kind));
    if (branch.target == no_address) return text.substr(0, text.find(' '));
    text += fmt::format(" -> {:x}", branch.target);
    // What lies in another mapping can differ each time; the next row names it.
    if (branch.target < mapping->start || branch.target >= mapping->end) return text;
    return text + "  " + paint_(Ink::name, CodePlace{branch.target, mapping}.label());
  }

  void add_line(const CodePlace& place, const std::string& text, Template& rows) const {
    rows.add_hole(0);
    const bool placed = place.address != no_address;
    std::string label = placed ? place.label() : "";
    label.append(label_width - std::min(label_width, width_of(label)), ' ');
    const std::size_t digits = placed ? (std::bit_width(place.address | 1) + 3) / 4 : 0;
    rows.text.add_spaces(address_width - digits);
    if (placed) rows.text.add_hex(place.address);
    rows.text.add("  ");
    rows.text.add(paint_.colour ? paint_(Ink::name, label) : std::move(label));
    rows.text.add("  ");
    rows.text.add(text);
    rows.text.add('\n');
  }

  void add_source(const CodePlace& place, Template& rows) {
    const auto line = place.line();
    if (!line || (line->file == last_line_.file && line->line == last_line_.line)) return;
    last_line_ = *line;
    rows.text.add(paint_(Ink::place, printable(line_text(*line, false))));
    const std::string text = sources_.text_at(*line);
    rows.text.add(text.empty() ? "\n" : "  " + paint_(Ink::bold, text) + "\n");
  }

  FlowStyle style_;
  Palette paint_;
  SourceFiles sources_;
  image::SourceLine last_line_;
  const flow::Context* named_ = nullptr;
  std::string name_;
};

}  // namespace

std::unique_ptr<FlowRows> make_flow_rows(const FlowStyle& style) {
  if (style.options.rows.for_people()) return std::make_unique<FlowTextRows>(style);
  return std::make_unique<FlowFieldRows>(style.options);
}

}  // namespace hwtrace::output
