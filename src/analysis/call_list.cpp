#include "analysis/call_list.h"

#include <algorithm>
#include <utility>

#include "analysis/plain_steps.h"

namespace hwtrace::analysis {
namespace {

constexpr std::uint32_t not_listed = ~0U;

CallEnd end_of(const Stack& stack, const Call& call, Ending ending) {
  return {stack.progress.elapsed - call.start.elapsed,
          stack.progress.instructions - call.start.instructions, ending};
}

void set_end(CallRow& row, const CallEnd& end) {
  row.duration = end.duration;
  row.instructions = end.instructions;
  row.ending = end.ending;
}

}  // namespace

CallLister::CallLister(const CallsOptions& options, std::size_t chunk_calls, bool with_stacks)
    : options_(options),
      chunk_calls_(chunk_calls),
      with_stacks_(with_stacks),
      queries_(options.functions.begin(), options.functions.end()) {}

void CallLister::start_listing(const FunctionTable& functions) {
  for (const FunctionQuery& query : queries_) query.require_match(functions);
  for (const std::string& name : options_.modules) {
    const auto is_named = [&](const Function& function) {
      return names_module(name, function.module_path());
    };
    if (std::ranges::none_of(functions.all(), is_named)) fail_for_module(name);
  }
  std::ranges::sort(long_calls_, {}, &LongCall::serial);
  next_long_call_ = long_calls_.begin();
  listing_ = true;
  next_serial_ = chunk_serial_ = 0;
}

bool CallLister::end_chunk(bool even_if_short) {
  if (!even_if_short && next_serial_ - chunk_serial_ < chunk_calls_) return false;
  chunk_serial_ = next_serial_;
  listed_stack_.reset();
  return true;
}

[[gnu::noinline]] bool CallLister::is_chosen(const Function& function) {
  bool chosen = false;
  for (FunctionQuery& query : queries_) chosen |= query.matches(function);
  return chosen;
}

[[gnu::noinline]] bool CallLister::is_in_chosen_module(const Function& function) {
  std::uint8_t& verdict = entry_for(module_verdicts_, function.id);
  if (verdict == 0)
    verdict = function.module == nullptr || selects_module(options_.modules, function.module_path())
                  ? 1
                  : 2;
  return verdict == 1;
}

[[gnu::always_inline]] inline const CallEnd* CallLister::known_end(std::uint64_t serial) {
  if (serial >= first_root_serial)
    return &std::ranges::lower_bound(long_calls_, serial, {}, &LongCall::serial)->end;
  if (next_long_call_ == long_calls_.end() || next_long_call_->serial != serial) return nullptr;
  return &next_long_call_++->end;
}

[[gnu::flatten]] std::size_t CallLister::follow(Stack& stack, std::span<const Step> steps) {
  return take_plain_steps(stack, steps, *this);
}

void CallLister::on_enter(const Stack& stack, Call& call) {
  if (call.serial < first_root_serial) next_serial_ = call.serial + 1;
  if (listing_) {
    list(stack, call);
  } else if (!queries_.empty()) {
    is_chosen(*call.function);
  }
}

[[gnu::noinline]] void CallLister::list_ancestors(const Stack& stack) {
  for (std::uint32_t level = 0; level + 1 < stack.calls.size(); ++level) {
    rows_.push_back(
        {.function = stack.calls[level].function, .depth = level, .kind = CallRow::Kind::ancestor});
  }
}

inline void CallLister::list(const Stack& stack, Call& call) {
  const CallEnd* end = known_end(call.serial);
  const auto depth = static_cast<std::uint32_t>(stack.calls.size() - 1);
  std::uint32_t indent = depth;
  bool is_inside = true;
  if (!queries_.empty()) {
    std::uint32_t& chosen = entry_for(chosen_depths_, stack.id);
    if (chosen == 0 || chosen > depth) chosen = is_chosen(*call.function) ? depth + 1 : 0;
    is_inside = chosen != 0;
    indent = depth + 1 - chosen;
  }
  call.mark = not_listed;
  if (!is_inside || indent > options_.depth.value_or(indent)) {
    if (!is_inside) listed_stack_.reset();
    return;
  }

  if (with_stacks_ && std::exchange(listed_stack_, stack.id) != stack.id) list_ancestors(stack);
  const bool is_shown = options_.modules.empty() || is_in_chosen_module(*call.function);
  const bool changes_module =
      indent == 0 || stack.calls[depth - 1].function->module != call.function->module;
  if (end == nullptr) call.mark = static_cast<std::uint32_t>(rows_.size());
  CallRow& row = rows_.emplace_back();
  row.function = call.function;
  row.caller = call.caller;
  row.context = stack.thread->context;
  row.start = call.start.now;
  row.depth = depth;
  row.indent = indent;
  row.stack = stack.id;
  row.kind = is_shown ? CallRow::Kind::shown : CallRow::Kind::ancestor;
  row.flags = call.flags;
  row.changes_module = changes_module;
  if (end != nullptr) set_end(row, *end);
}

[[gnu::noinline]] void CallLister::note_long_call(const Stack& stack, const Call& call,
                                                  Ending ending) {
  long_calls_.push_back({call.serial, end_of(stack, call, ending)});
}

void CallLister::on_leave(const Stack& stack, const Call& call, Ending ending) {
  if (listing_) {
    if (call.mark != not_listed) set_end(rows_[call.mark], end_of(stack, call, ending));
  } else if (call.serial < chunk_serial_ || call.serial >= first_root_serial) {
    note_long_call(stack, call, ending);
  }
}

void CallLister::on_gap(const Stack& stack, const Event& gap) {
  if (!listing_ || stack.calls.empty() || gap.reason == GapReason::none) return;
  rows_.push_back({.context = stack.thread->context,
                   .start = gap.time,
                   .depth = static_cast<std::uint32_t>(gap.reason),
                   .stack = stack.id,
                   .kind = CallRow::Kind::gap});
}

}  // namespace hwtrace::analysis
