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
using analysis::CallReader;
using analysis::CallRow;
using analysis::Ending;
using analysis::Function;

// Nearly all calls are this short. Each is set to the right.
constexpr auto short_counts = [] {
  std::array<std::array<char, 4>, 1000> texts{};
  for (std::size_t count = 0; count < texts.size(); ++count) {
    texts[count].fill(' ');
    for (std::size_t left = count, place = 3; left != 0 || place == 3; left /= 10)
      texts[count][place--] = static_cast<char>('0' + left % 10);
  }
  return texts;
}();

// The text of each combination of flags and ending, and of each place that calls.
class CallNotes {
 public:
  template <typename Make>
  const std::string& of_traits(const CallRow& row, Make make) {
    auto& text =
        analysis::entry_for(traits_, row.flags * 4 + static_cast<std::size_t>(row.end.ending));
    if (!text) text = make(traits_of(row.flags, row.end.ending));
    return *text;
  }

  template <typename Make>
  const std::string& of_caller(const CallRow& row, Make make) {
    const auto [entry, is_new] = callers_.try_emplace({row.caller.mapping, row.caller.address});
    if (is_new) entry.value() = make(CodePlace{row.caller.address, row.caller.mapping}.line());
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

  void print(const CallReader& reader, const CallChunk& chunk, const CallRow& /*previous*/,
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
        return cell.signed_number(row.context->pid);
      case tid:
        return cell.signed_number(row.context->tid);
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
        return cell.signed_number(row.context->machine);
      case vcpu:
        return cell.signed_number(row.context->vcpu);
      case cpu:
        return cell.signed_number(row.context->cpu);
      case comm:
        return cell.text(row.context->comm);
      case flags:
        return cell.escaped_text(notes_.of_traits(
            row, [](const auto& traits) { return fmt::to_string(fmt::join(traits, ",")); }));
      default:
        return to.add(notes_.of_caller(row, [&](const auto& source) {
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
        names_([this](const Function& function) {
          return paint_(function.module != nullptr ? Ink::name : Ink::warning,
                        printable(function.name));
        }),
        modules_([this](const Function& function) {
          const std::string name = printable(analysis::file_name_of(function.module_path()));
          return name.empty() ? name : "  " + paint_(Ink::faint, '[' + name + ']');
        }) {
    for (std::uint32_t level = 0; level < deepest_indent; ++level)
      guides_.add(colour ? "│ " : "  ");
  }

  CallDetails details() const override { return {.callers = options_.lines}; }

  void print(const CallReader& reader, const CallChunk& chunk, const CallRow& previous,
             OrderedText& to) override {
    CallRow last = previous;
    reader.for_each_row(chunk, [&](const CallRow& row) {
      if (!is_printed(row, options_)) return;
      if (row.context != last.context || row.stack != last.stack) {
        add_heading(row, last, to);
        last = row;
      }
      if (row.kind == CallRow::Kind::gap) {
        add_gap(row, to);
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

  void add_heading(const CallRow& row, const CallRow& last, TextBuffer& to) const {
    const bool is_first = last.context == nullptr;
    if (!is_first && analysis::thread_key(*row.context) == analysis::thread_key(*last.context)) {
      if (row.stack != last.stack)
        add_remark(Ink::place, fmt::format("[on stack {}]", row.stack), to);
      if (row.context->comm == last.context->comm) return;
    }
    if (is_first) {
      to.add(paint_(Ink::bold, fmt::format("{}{:>{}}  call", timed_ ? " duration" : "",
                                           "instructions", count_width)));
      to.add('\n');
    }
    to.add('\n' + paint_(Ink::bold, thread_title(*row.context)) + '\n');
  }

  void add_remark(Ink ink, const std::string& text, TextBuffer& to) const {
    to.add_spaces((timed_ ? duration_width : 0) + count_width + 2);
    to.add(paint_(ink, text) + '\n');
  }

  void add_gap(const CallRow& row, TextBuffer& to) const {
    add_remark(Ink::warning, fmt::format("[gap: {}]", name_of(static_cast<GapReason>(row.depth))),
               to);
  }

  static char* put_to_right(char* to, const char* text, const char* end, std::size_t width) {
    const auto size = static_cast<std::size_t>(end - text);
    std::memset(to, ' ', count_width);
    return put(to + (width - std::min(width, size)), {text, size});
  }

  // A call that saw no time stamp has no duration to show.
  char* put_costs(char* to, const CallRow& row) const {
    char text[2 * overrun];
    if (timed_ && row.end.duration != 0) {
      if (paint_.colour) to = put(to, "\x1b[32m");
      to = put_to_right(to, text, put_duration(text, row.end.duration), duration_width);
    } else if (timed_) {
      to = std::fill_n(to, duration_width, ' ');
    }
    if (paint_.colour) to = put(to, "\x1b[0;2m");
    if (row.end.instructions < short_counts.size()) {
      std::memset(to, ' ', count_width);
      store(to + count_width - sizeof short_counts[0], short_counts[row.end.instructions]);
      to += count_width;
    } else {
      to = put_to_right(to, text, put_count(text, row.end.instructions), count_width);
    }
    return put(to, "  ");
  }

  void add_call(const CallRow& row, TextBuffer& to) {
    const std::size_t guides =
        std::min(row.indent, deepest_indent) * (guides_.size() / deepest_indent);
    char* end =
        put_padded(put_costs(to.room(2 * overrun + guides), row), guides_.view().data(), guides);
    if (row.indent > deepest_indent) end = put(put_decimal(end, row.indent), " ");
    to.end_at(paint_.colour ? put(end, "\x1b[m") : end);
    names_.add(*row.function, to);
    if (row.changes_module) modules_.add(*row.function, to);
    if ((row.flags != 0 || row.end.ending > Ending::replaced) && row.function->module != nullptr) {
      to.add(notes_.of_traits(row, [&](auto traits) {
        std::erase(traits, "uncertain");
        return traits.empty()
                   ? ""
                   : "  " + paint_(Ink::faint, fmt::format("({})", fmt::join(traits, ", ")));
      }));
    }
    if (options_.lines) {
      to.add(notes_.of_caller(row, [&](const auto& source) {
        return source ? "  " + paint_(Ink::place, "from " + printable(line_text(*source, false)))
                      : "";
      }));
    }
    to.add('\n');
  }

  const CallsOptions& options_;
  Palette paint_;
  bool timed_;
  FunctionTexts names_;
  FunctionTexts modules_;
  CallNotes notes_;
  TextBuffer guides_;
};

}  // namespace

std::unique_ptr<CallPrinter> make_call_printer(const CallsOptions& options, bool colour,
                                               bool timed) {
  if (options.rows.for_people()) return std::make_unique<CallTreePrinter>(options, colour, timed);
  return std::make_unique<CallFieldPrinter>(options);
}

}  // namespace hwtrace::output
