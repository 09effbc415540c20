#include "output/call_rows.h"

#include <fmt/format.h>

#include "analysis/stack_tracker.h"
#include "base/bytes.h"
#include "output/code_place.h"
#include "output/columns.h"
#include "output/escape.h"
#include "output/human.h"
#include "output/names.h"
#include "output/source_files.h"

namespace hwtrace::output {
namespace {

using analysis::CallChunk;
using analysis::CallDetails;
using analysis::CallOwner;
using analysis::CallReader;
using analysis::CallRow;
using analysis::Ending;
using analysis::Function;

// The numbers below 1000, each set to the right and followed by `unit`.
constexpr auto short_numbers(std::string_view unit) {
  std::array<std::array<char, 8>, 1000> texts{};
  for (std::size_t number = 0; number < texts.size(); ++number) {
    auto& text = texts[number];
    text.fill(' ');
    auto place = std::copy_backward(unit.begin(), unit.end(), text.end());
    std::size_t left = number;
    do {
      *--place = static_cast<char>('0' + left % 10);
    } while ((left /= 10) != 0);
  }
  return texts;
}

// Nearly all calls are this short. One that saw no time stamp has no duration to show.
constexpr auto short_counts = short_numbers("  ");
constexpr auto short_durations = [] {
  auto texts = short_numbers(" ns");
  texts[0].fill(' ');
  return texts;
}();

// The text of each combination of flags and ending, and of each place that calls.
class CallNotes {
 public:
  template <typename Make>
  const std::string& of_traits(std::uint8_t flags, Ending ending, Make make) {
    auto& text = analysis::entry_for(traits_, flags * 4 + static_cast<std::size_t>(ending));
    if (!text) text = make(traits_of(flags, ending));
    return *text;
  }

  template <typename Make>
  const std::string& of_caller(const analysis::Place& caller, Make make) {
    const auto [entry, is_new] = callers_.try_emplace({caller.mapping, caller.address});
    if (is_new) entry.value() = make(CodePlace{caller.address, caller.mapping}.line());
    return entry->second;
  }

 private:
  std::vector<std::optional<std::string>> traits_;
  NumberMap<std::pair<const image::Mapping*, Address>, std::string> callers_;
};

class CallFieldPrinter : public CallPrinter {
 public:
  explicit CallFieldPrinter(const CallsOptions& options)
      : options_(options),
        columns_(options.rows, names, machine),
        symbols_([this](const Function& function) { return cell_text(function.name); }),
        modules_([this](const Function& function) { return cell_text(function.module_path()); }),
        frames_([this](const Function& function) {
          return columns_.json() ? json_escaped(frame_name(function.name))
                                 : frame_name(function.name);
        }) {}

  CallDetails details() const override {
    return {columns_.has(stack), columns_.has(start), columns_.has(line)};
  }

  void print(const CallReader& reader, const CallChunk& chunk, CallOwner /*previous*/,
             OrderedText& to) override {
    const bool with_stacks = columns_.has(stack);
    reader.for_each_row(chunk, [&](const CallRow& row) {
      if (row.kind == CallRow::Kind::gap) return;
      if (with_stacks) extend_path(row);
      if (!is_printed(row, options_)) return;
      columns_.add_row(
          to, [&](std::size_t field, const Cell& cell) { add_cell(row, field, cell, to); });
      to.drain();
    });
  }

 private:
  enum Field {
    pid,
    tid,
    depth,
    symbol,
    module,
    start,
    duration,
    instructions,
    stack,
    machine,
    vcpu,
    cpu,
    comm,
    flags,
    line
  };
  static constexpr std::string_view names[] = {
      "pid",   "tid",     "depth", "symbol", "module", "start", "duration", "instructions",
      "stack", "machine", "vcpu",  "cpu",    "comm",   "flags", "line"};

  std::string cell_text(std::string_view text) const {
    TextBuffer buffer;
    Cell(buffer, columns_.json()).text(text);
    return std::string(buffer.view());
  }

  void extend_path(const CallRow& row) {
    path_.truncate(row.depth == 0 ? 0 : path_ends_[row.depth - 1]);
    if (row.depth != 0) path_.add(';');
    frames_.add(*row.function, path_);
    analysis::entry_for(path_ends_, row.depth) = path_.size();
  }

  void add_cell(const CallRow& row, std::size_t field, const Cell& cell, TextBuffer& to) {
    switch (field) {
      case pid:
        return cell.signed_number(row.owner.context->pid);
      case tid:
        return cell.signed_number(row.owner.context->tid);
      case depth:
        return cell.number(row.depth);
      case symbol:
        return symbols_.add(*row.function, to);
      case module:
        return modules_.add(*row.function, to);
      case start:
        return cell.number(row.start);
      case duration:
        return cell.number(row.end.duration);
      case instructions:
        return cell.number(row.end.instructions);
      case stack:
        return cell.escaped_text(path_.view());
      case machine:
        return cell.signed_number(row.owner.context->machine);
      case vcpu:
        return cell.signed_number(row.owner.context->vcpu);
      case cpu:
        return cell.signed_number(row.owner.context->cpu);
      case comm:
        return cell.text(row.owner.context->comm);
      case flags:
        return cell.escaped_text(notes_.of_traits(
            row.flags, row.end.ending,
            [](const auto& traits) { return fmt::to_string(fmt::join(traits, ",")); }));
      default:
        return to.add(notes_.of_caller(row.caller, [&](const auto& source) {
          return cell_text(source ? line_text(*source, true) : "");
        }));
    }
  }

  const CallsOptions& options_;
  Columns columns_;
  FunctionTexts symbols_;
  FunctionTexts modules_;
  FunctionTexts frames_;
  CallNotes notes_;
  TextBuffer path_;
  std::vector<std::size_t> path_ends_;  // by depth
};

class CallTreePrinter : public CallPrinter {
 public:
  CallTreePrinter(const CallsOptions& options, bool colour, bool timed)
      : options_(options),
        paint_{colour},
        timed_(timed),
        names_{FunctionTexts([this](const Function& function) { return name_text(function); }),
               FunctionTexts([this](const Function& function) {
                 return name_text(function) + module_text(function);
               })},
        guide_size_(guide().size()),
        costs_width_((timed ? duration_width : 0) + count_width + 2),
        short_duration_(colour  ? 0
                        : timed ? short_durations.size()
                                : 1) {
    for (std::uint32_t level = 0; level < deepest_indent; ++level) guides_.add(guide());
  }

  CallDetails details() const override { return {.callers = options_.lines}; }

  // What is rare takes fields, not its row, so that rows can stay in registers.
  [[gnu::flatten]] void print(const CallReader& reader, const CallChunk& chunk, CallOwner previous,
                              OrderedText& to) override {
    reader.for_each_row(chunk, [&](const CallRow& row) {
      if (!is_printed(row, options_)) return;
      if (row.owner != previous) [[unlikely]] {
        const CallOwner owner{row.owner.context, row.owner.stack};
        add_heading(owner, std::exchange(previous, owner), to);
      }
      if (row.kind == CallRow::Kind::gap) {
        add_gap(static_cast<GapReason>(row.depth), to);
      } else {
        add_call(row, to);
      }
      to.drain();
    });
  }

 private:
  static constexpr std::uint32_t deepest_indent = 32;
  static constexpr std::size_t duration_width = 9;
  static constexpr std::size_t count_width = 14;

  std::string_view guide() const { return paint_.colour ? "│ " : "  "; }

  std::string name_text(const Function& function) const {
    return paint_(function.module != nullptr ? Ink::name : Ink::warning, printable(function.name));
  }

  std::string module_text(const Function& function) const {
    const std::string name = printable(analysis::file_name_of(function.module_path()));
    return name.empty() ? name : "  " + paint_(Ink::faint, '[' + name + ']');
  }

  [[gnu::noinline]] void add_heading(CallOwner next, CallOwner last, TextBuffer& to) const {
    const bool is_first = last.context == nullptr;
    if (!is_first && analysis::thread_key(*next.context) == analysis::thread_key(*last.context)) {
      if (next.stack != last.stack)
        add_remark(Ink::place, fmt::format("[on stack {}]", next.stack), to);
      if (next.context->comm == last.context->comm) return;
    }
    if (is_first) {
      to.add(paint_(Ink::bold, fmt::format("{}{:>{}}  call", timed_ ? " duration" : "",
                                           "instructions", count_width)));
      to.add('\n');
    }
    to.add('\n' + paint_(Ink::bold, thread_title(*next.context)) + '\n');
  }

  void add_remark(Ink ink, const std::string& text, TextBuffer& to) const {
    to.add_spaces(costs_width_);
    to.add(paint_(ink, text) + '\n');
  }

  [[gnu::noinline]] void add_gap(GapReason reason, TextBuffer& to) const {
    add_remark(Ink::warning, fmt::format("[gap: {}]", name_of(reason)), to);
  }

  static char* put_to_right(char* to, const char* text, const char* end, std::size_t width) {
    const auto size = static_cast<std::size_t>(end - text);
    std::memset(to, ' ', count_width);
    return put(to + (width - std::min(width, size)), {text, size});
  }

  [[gnu::noinline]] char* put_any_costs(char* to, Nanoseconds duration,
                                        std::uint64_t instructions) const {
    char text[2 * overrun];
    if (timed_ && duration != 0) {
      if (paint_.colour) to = put(to, "\x1b[32m");
      to = put_to_right(to, text, put_duration(text, duration), duration_width);
    } else if (timed_) {
      to = std::fill_n(to, duration_width, ' ');
    }
    if (paint_.colour) to = put(to, "\x1b[0;2m");
    return put(put_to_right(to, text, put_count(text, instructions), count_width), "  ");
  }

  char* put_costs(char* to, Nanoseconds duration, std::uint64_t instructions) const {
    if (duration >= short_duration_ || instructions >= short_counts.size()) [[unlikely]]
      return put_any_costs(to, duration, instructions);
    char* end = to + costs_width_;
    std::memset(to, ' ', 32);
    store(to + duration_width - sizeof short_durations[0], short_durations[duration]);
    store(end - sizeof short_counts[0], short_counts[instructions]);
    return end;
  }

  void add_call(const CallRow& row, TextBuffer& to) {
    const std::string_view name = names_[row.changes_module ? 1 : 0].of(*row.function);
    const std::size_t guides = std::min(row.indent, deepest_indent) * guide_size_;
    char* end = put_costs(to.room(2 * overrun + guides + name.size()), row.end.duration,
                          row.end.instructions);
    end = put_padded(end, guides_.view().data(), guides);
    if (row.indent > deepest_indent) end = put(put_decimal(end, row.indent), " ");
    if (paint_.colour) end = put(end, "\x1b[m");
    end = put_padded(end, name.data(), name.size());
    const auto flags = static_cast<std::uint8_t>(row.flags & ~analysis::uncertain);
    if (flags == 0 && row.end.ending <= Ending::replaced && !options_.lines) [[likely]] {
      *end = '\n';
      return to.end_at(end + 1);
    }
    to.end_at(end);
    if (row.function->module != nullptr) add_traits(flags, row.end.ending, to);
    if (options_.lines) add_caller(row.caller, to);
    to.add('\n');
  }

  [[gnu::noinline]] void add_traits(std::uint8_t flags, Ending ending, TextBuffer& to) {
    to.add(notes_.of_traits(flags, ending, [&](const auto& traits) {
      return traits.empty()
                 ? ""
                 : "  " + paint_(Ink::faint, fmt::format("({})", fmt::join(traits, ", ")));
    }));
  }

  [[gnu::noinline]] void add_caller(analysis::Place caller, TextBuffer& to) {
    to.add(notes_.of_caller(caller, [&](const auto& source) {
      return source ? "  " + paint_(Ink::place, "from " + printable(line_text(*source, false)))
                    : "";
    }));
  }

  const CallsOptions& options_;
  Palette paint_;
  bool timed_;
  std::array<FunctionTexts, 2> names_;  // without and with the module
  CallNotes notes_;
  TextBuffer guides_;
  std::size_t guide_size_;
  std::size_t costs_width_;
  Nanoseconds short_duration_;  // below it, the tables have the text
};

}  // namespace

std::unique_ptr<CallPrinter> make_call_printer(const CallsOptions& options, bool colour,
                                               bool timed) {
  if (options.rows.for_people()) return std::make_unique<CallTreePrinter>(options, colour, timed);
  return std::make_unique<CallFieldPrinter>(options);
}

}  // namespace hwtrace::output
