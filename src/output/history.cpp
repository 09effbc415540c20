#include "output/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "output/code_place.h"
#include "output/columns.h"
#include "output/human.h"
#include "output/names.h"
#include "output/source_files.h"

namespace hwtrace::output {
namespace {

using analysis::ThreadHistory;
using recording::Note;
using recording::NoteKind;

// A line of a stack, or of the last lines.
struct HistoryRow {
  std::string function;
  std::string_view module;
  Address address = no_address;
  std::optional<image::SourceLine> line;
  std::string remark;
};

// To decompress the C library's debug file takes ten times as long as all else on a short trace.
std::optional<image::SourceLine> line_at(const CodePlace& place, const HistoryOptions& options) {
  const bool is_left_out = place.mapping != nullptr && !options.system_lines &&
                           analysis::is_system_library(place.mapping->module->path());
  return is_left_out ? std::nullopt : place.line();
}

CodePlace place_of(const analysis::Place& place) { return {place.address, place.mapping}; }

HistoryRow row_at(const CodePlace& place, const HistoryOptions& options) {
  return {std::string(place.symbol_name()), place.mapping->module->path(), place.address,
          line_at(place, options)};
}

// Where the thread would have gone on.
CodePlace next_place(const ThreadHistory& thread) {
  if (!thread.last_event || thread.last_event->at == no_address) return {};
  const Event& event = *thread.last_event;
  return {event.at, thread.context->space_of(event.at).find(event.at, event.time).mapping};
}

// The instruction that faulted or was interrupted, if there is one; else the last that ran.
CodePlace last_place(const ThreadHistory& thread) {
  if (thread.hops.empty()) return {};
  const flow::Block& block = *thread.hops.back()->block;
  const Address next = thread.last_event ? thread.last_event->at : no_address;
  const bool has_left = block.kind == BranchKind::ret || analysis::is_call(block.kind) ||
                        block.kind == BranchKind::syscall;
  const bool is_near = next >= block.mapping->start && next < block.mapping->end;
  return {is_near && !has_left ? next : block.last, block.mapping};
}

std::string remark_on(const analysis::Call& call, bool is_root) {
  if ((call.flags & analysis::tail_call) != 0 && call.caller != nullptr && !is_root) {
    return "tail call from " + printable(call.caller->function->name);
  }
  return (call.flags & analysis::interrupting) != 0 ? "handler" : "";
}

// Innermost first, with the functions that were inlined at each place.
std::vector<HistoryRow> stack_rows(std::span<const ThreadHistory::Frame> frames,
                                   const CodePlace& top, const HistoryOptions& options) {
  std::vector<HistoryRow> rows;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    const CodePlace place = frame == frames.rbegin() ? top : place_of(frame->place);
    const analysis::Function& function = *frame->call.function;
    std::optional<image::SourceLine> line = line_at(place, options);
    if (line) {
      const auto inlined =
          place.mapping->module->frames_at(place.mapping->module_address(place.address));
      for (std::size_t i = 0; i + 1 < inlined.size(); ++i) {
        rows.push_back({std::string(inlined[i].function.name), function.module_path(),
                        place.address, inlined[i].position, "inlined"});
        line = inlined[i + 1].position;
      }
    }
    rows.push_back({function.name, function.module_path(), place.address, line,
                    remark_on(frame->call, &*frame == frames.data())});
  }
  return rows;
}

// A fault at a function's first instruction, as in a stack overflow, comes before its frame.
std::vector<HistoryRow> final_stack_rows(const ThreadHistory& thread,
                                         const HistoryOptions& options) {
  std::vector<HistoryRow> rows = stack_rows(thread.stack, last_place(thread), options);
  const CodePlace next = next_place(thread);
  if (next.mapping != nullptr && !thread.hops.empty() &&
      analysis::is_call(thread.hops.back()->block->kind)) {
    rows.insert(rows.begin(), row_at(next, options));
  }
  return rows;
}

// Oldest first. Where there are no lines, blocks stand for them.
std::vector<HistoryRow> line_rows(const ThreadHistory& thread, const HistoryOptions& options) {
  std::vector<CodePlace> places;
  for (const flow::Hop* hop : thread.hops) {
    analysis::for_each_instruction(
        hop->block->start, analysis::sizes_of(*hop->block),
        [&](Address address, auto) { places.push_back({address, hop->block->mapping}); });
    places.emplace_back();
  }
  if (!places.empty()) places.back() = last_place(thread);
  std::vector<HistoryRow> rows;
  bool ends_block = true;
  for (auto place = places.rbegin(); place != places.rend() && rows.size() < options.lines;
       ++place) {
    if (place->mapping == nullptr) {
      ends_block = true;
      continue;
    }
    const auto line = line_at(*place, options);
    const auto* later = rows.empty() || !rows.back().line ? nullptr : &*rows.back().line;
    const bool is_new = line ? line->line != 0 && (later == nullptr || later->line != line->line ||
                                                   later->file != line->file)
                             : ends_block;
    if (is_new) rows.push_back(row_at(*place, options));
    ends_block = false;
  }
  std::ranges::reverse(rows);
  return rows;
}

bool concerns(const Note& note, const flow::Context& context) {
  return (note.kind == NoteKind::crash || note.kind == NoteKind::snapshot) &&
         note.task.machine == context.machine &&
         (note.task.tid != -1 ? note.task.tid == context.tid
                              : note.task.pid != -1 && note.task.pid == context.pid);
}

class HistoryText {
 public:
  HistoryText(const HistoryStyle& style, bool colour)
      : style_(style), paint_{colour}, sources_(style.source_root) {}

  std::string of(const ThreadHistory& thread, const Note* note) {
    std::string text = paint_(Ink::bold, thread_title(*thread.context));
    if (note != nullptr) text += ": " + paint_(Ink::warning, note_text(*note));
    if (style_.timed)
      text += paint_(Ink::faint, fmt::format("  last seen at {} s", seconds_text(thread.end)));
    text += '\n' + ending_text(thread);
    text += section("Stack, innermost first", final_stack_rows(thread, style_.options), true);
    text += section("Stack before the last gap", stack_rows(thread.lost_stack, {}, style_.options),
                    true);
    return text + calls_text(thread) +
           section("Last lines", line_rows(thread, style_.options), false);
  }

 private:
  static std::string note_text(const Note& note) {
    if (note.kind == NoteKind::snapshot) return "snapshot: " + printable(note.text);
    return fmt::format("killed by signal {} ({})", note.value,
                       ::strsignal(static_cast<int>(note.value)));
  }

  std::string ending_text(const ThreadHistory& thread) const {
    if (thread.hops.empty()) return {};
    const flow::Block& block = *thread.hops.back()->block;
    const auto describe = [&](const CodePlace& place) {
      return fmt::format("{:x} {}: {}", place.address, paint_(Ink::name, place.label()),
                         place.instruction_text(block.isa));
    };
    if (!thread.last_event || thread.last_event->at == no_address) {
      return fmt::format("  ends after {}\n", describe({block.last, block.mapping}));
    }
    const Event& event = *thread.last_event;
    const CodePlace next = next_place(thread);
    if (next.mapping != nullptr && event.kind != EventKind::gap)
      return fmt::format("  ends before {}\n", describe(next));
    const bool is_wild = next.mapping == nullptr;
    const std::string cause =
        is_wild ? fmt::format("which went to {:x}, where there is no code", event.at)
                : fmt::format("then comes a gap ({})", name_of(event.reason));
    return fmt::format("  ends after {}, {}\n", describe({block.last, block.mapping}),
                       paint_(Ink::warning, cause));
  }

  std::string place_text(const HistoryRow& row) const {
    if (row.line) return printable(line_text(*row.line, false));
    const std::string module = printable(analysis::file_name_of(row.module));
    return row.address == no_address ? module : fmt::format("{} {:x}", module, row.address);
  }

  std::string section(const char* title, const std::vector<HistoryRow>& rows, bool numbered) {
    constexpr std::size_t rows_at_each_end = 100;
    if (rows.empty()) return {};
    Table table(
        {{"", true, Ink::faint}, {"", false, Ink::name}, {"", false, Ink::place}, {"", false}});
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (numbered && i == rows_at_each_end && rows.size() > 3 * rows_at_each_end) {
        table.add({"", fmt::format("... {} more", rows.size() - 2 * rows_at_each_end)});
        i = rows.size() - rows_at_each_end;
      }
      const HistoryRow& row = rows[i];
      std::string text = row.line ? sources_.text_at(*row.line) : "";
      if (!row.remark.empty())
        text += (text.empty() ? "" : "  ") + paint_(Ink::faint, '(' + row.remark + ')');
      table.add(
          {numbered ? fmt::format("#{}", i) : "", printable(row.function), place_text(row), text});
    }
    return '\n' + paint_(Ink::bold, title) + '\n' + table.text(paint_, numbered ? "  " : "");
  }

  std::string calls_text(const ThreadHistory& thread) const {
    constexpr std::size_t deepest_indent = 20;
    if (thread.calls.empty()) return {};
    const std::uint32_t shallowest =
        std::ranges::min(thread.calls, {}, &ThreadHistory::RecentCall::depth).depth;
    Table table({{"", true, Ink::number}, {"", false, Ink::name}, {"", false, Ink::place}});
    for (const auto& [call, depth, repeats] : thread.calls) {
      const auto line = line_at(place_of(analysis::exit_of(call.caller)), style_.options);
      std::string name =
          std::string(2 * std::min<std::size_t>(depth - shallowest, deepest_indent), ' ') +
          printable(call.function->name);
      if (repeats > 1) name += fmt::format(" x{}", repeats);
      const bool has_age =
          style_.timed && call.start.now != 0 && call.start.elapsed <= thread.elapsed;
      table.add({has_age ? '-' + duration_text(thread.elapsed - call.start.elapsed) : "", name,
                 line ? "from " + printable(line_text(*line, false)) : ""});
    }
    return '\n' + paint_(Ink::bold, "Last calls") + '\n' +
           table.text(paint_, style_.timed ? "  " : "");
  }

  const HistoryStyle& style_;
  Palette paint_;
  SourceFiles sources_;
};

Columns history_columns(const RowFormat& rows) {
  constexpr std::string_view names[] = {"machine", "vcpu",   "pid",    "tid", "section",
                                        "index",   "symbol", "module", "ip",  "line"};
  return {rows, names};
}

std::string history_fields(const ThreadHistory& thread, const HistoryOptions& options) {
  std::vector<HistoryRow> calls;
  for (const ThreadHistory::RecentCall& recent : thread.calls) {
    const CodePlace caller = place_of(analysis::exit_of(recent.call.caller));
    calls.push_back({recent.call.function->name, recent.call.function->module_path(),
                     caller.address, line_at(caller, options)});
  }
  const Columns columns = history_columns(options.rows);
  const flow::Context& who = *thread.context;
  const std::int32_t ids[] = {who.machine, who.vcpu, who.pid, who.tid};
  TextBuffer text;
  const auto add = [&](std::string_view section, const std::vector<HistoryRow>& rows) {
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const HistoryRow& row = rows[index];
      columns.add_row(text, [&](std::size_t field, const Cell& cell) {
        switch (field) {
          case 4:
            return cell.text(section);
          case 5:
            return cell.number(index);
          case 6:
            return cell.text(row.function);
          case 7:
            return cell.text(row.module);
          case 8:
            return cell.address(row.address);
          case 9:
            return row.line ? cell.text(line_text(*row.line, true)) : cell.none();
          default:
            return cell.signed_number(ids[field]);
        }
      });
    }
  };
  add("stack", final_stack_rows(thread, options));
  add("call", calls);
  add("line", line_rows(thread, options));
  return std::string(text.view());
}

}  // namespace

void check_history_fields(const RowFormat& rows) { history_columns(rows); }

void write_history(std::span<const ThreadHistory> threads, std::span<const Note> notes,
                   const HistoryStyle& style, Output& out) {
  std::vector<std::pair<const ThreadHistory*, const Note*>> order;
  for (const ThreadHistory& thread : threads) {
    if (thread.context == nullptr) continue;
    const Note* told = nullptr;
    for (const Note& note : notes) {
      if (concerns(note, *thread.context) && (told == nullptr || told->kind != NoteKind::crash))
        told = &note;
    }
    order.emplace_back(&thread, told);
  }
  std::ranges::stable_sort(order, std::greater<>(), [](const auto& each) {
    const auto& [thread, note] = each;
    const bool faulted = note != nullptr && thread->last_event.has_value();
    return std::tuple(note != nullptr && note->kind == NoteKind::crash, note != nullptr, faulted,
                      thread->context->tid != 0, thread->end);
  });
  if (style.options.first_thread_only && !order.empty()) order.resize(1);

  HistoryText text(style, out.colour);
  for (const auto& [thread, note] : order) {
    if (!style.options.rows.for_people()) {
      out.write(history_fields(*thread, style.options));
    } else {
      out.write((thread == order[0].first ? "" : "\n\n") + text.of(*thread, note));
    }
  }
}

}  // namespace hwtrace::output
