#include "analysis/call_list.h"

#include <algorithm>
#include <utility>

namespace hwtrace::analysis {
namespace {

constexpr std::uint32_t not_listed = ~0U;

CallOwner owner_of(const Stack& stack) { return {stack.thread->context, stack.id}; }

}  // namespace

CallLister::CallLister(const CallsOptions& options, const CallDetails& details,
                       std::size_t chunk_calls)
    : options_(options),
      details_(details),
      chunk_calls_(chunk_calls),
      queries_(options.functions.begin(), options.functions.end()),
      depends_on_roots_(details.ancestors || options.depth || !queries_.empty() ||
                        !options.modules.empty()),
      lists_all_plainly_(!depends_on_roots_ && !details.starts && !details.callers) {}

CallReader CallLister::end_first_pass(const FunctionTable& functions, const Roots& roots) {
  for (const FunctionQuery& query : queries_) query.require_match(functions);
  for (const std::string& name : options_.modules) {
    const auto is_named = [&](const Function& function) {
      return names_module(name, function.module_path());
    };
    if (std::ranges::none_of(functions.all(), is_named)) fail_for_module(name);
  }
  is_first_pass_ = false;
  next_serial_ = chunk_serial_ = 0;
  chosen_depths_.clear();
  const bool has_listed = std::exchange(is_listing_, true);
  return {functions, std::move(long_calls_), has_listed ? roots : Roots()};
}

bool CallLister::end_chunk(bool even_if_short, CallChunk& chunk) {
  if (!even_if_short && next_serial_ - chunk_serial_ < chunk_calls_) return false;
  chunk_serial_ = next_serial_;
  listed_stack_.reset();
  run_ = {};
  std::swap(chunk, chunk_);
  chunk_.for_each_list([](auto& list) { list.clear(); });
  return true;
}

bool CallLister::is_chosen(const Function& function) {
  bool chosen = false;
  for (FunctionQuery& query : queries_) chosen |= query.matches(function);
  return chosen;
}

bool CallLister::is_in_chosen_module(const Function& function) {
  std::uint8_t& verdict = entry_for(module_verdicts_, function.id);
  if (verdict == 0)
    verdict = function.module == nullptr || selects_module(options_.modules, function.module_path())
                  ? 1
                  : 2;
  return verdict == 1;
}

CallRun& CallLister::add_run(const Stack& stack, CallRun::Kind kind) {
  run_ = {};
  return chunk_.runs.emplace_back(
      CallRun{.owner = owner_of(stack),
              .footing = stack.footing(),
              .first_row = static_cast<std::uint32_t>(chunk_.rows.size()),
              .kind = kind});
}

[[gnu::noinline]] void CallLister::start_run(const Stack& stack, const Function& function,
                                             std::uint32_t depth, std::uint64_t serial) {
  CallRun& run = add_run(stack, CallRun::Kind::calls);
  run.serial = serial;
  run.function = function.id >> PackedCall::function_bits << PackedCall::function_bits;
  run.depth = depth - std::min(depth, 1U << (PackedCall::depth_bits - 1));
  run.chosen_depth = chosen_depth_;
  run_ = run;
}

inline bool CallLister::fits_run(const Function& function, std::uint32_t depth) const {
  return ((function.id - run_.function) >> PackedCall::function_bits |
          (depth - run_.depth) >> PackedCall::depth_bits) == 0;
}

inline std::uint32_t CallLister::entry_of(const Function& function, std::uint32_t depth,
                                          unsigned flags, bool changes_module) const {
  return PackedCall::entry_of(function.id - run_.function, depth - run_.depth,
                              flags | unsigned{changes_module} * PackedCall::changes_module);
}

[[gnu::noinline]] std::uint32_t CallLister::add_wide_end(CallEnd end) {
  chunk_.ends.push_back(end);
  return PackedCall::wide + static_cast<std::uint32_t>(chunk_.ends.size() - 1);
}

inline std::uint32_t CallLister::packed_end(const CallEnd& end) {
  if (PackedCall::is_small(end)) [[likely]]
    return PackedCall::small_end(end);
  return add_wide_end({end.duration, end.instructions, end.ending});
}

// Returns its index.
std::uint32_t CallLister::add_row(const Stack& stack, std::uint32_t depth, bool is_ancestor) {
  const Call& call = stack.calls[depth];
  const Function& function = *call.function;
  if (run_.owner != owner_of(stack) || !fits_run(function, depth) ||
      (call.serial - run_.serial) >> PackedCall::number_bits != 0) {
    start_run(stack, function, depth, call.serial);
  }
  const bool changes_module =
      depth <= chosen_depth_ || stack.calls[depth - 1].function->module != function.module;
  const unsigned flags = call.flags | (is_ancestor ? PackedCall::is_ancestor : 0);
  chunk_.rows.push_back({entry_of(function, depth, flags, changes_module),
                         PackedCall::open + static_cast<std::uint32_t>(call.serial - run_.serial)});
  if (details_.starts) chunk_.starts.push_back(call.start.now);
  if (details_.callers) chunk_.callers.push_back(exit_of(call.caller));
  return static_cast<std::uint32_t>(chunk_.rows.size() - 1);
}

void CallLister::add_rows(const Stack& stack, std::span<const WholeCall> calls) {
  const auto base = static_cast<std::uint32_t>(stack.calls.size() - calls[0].depth);
  if (run_.owner != owner_of(stack))
    start_run(stack, *calls[0].function, base + calls[0].depth, stack.next_serial());
  std::array<const image::Module*, Forest::max_depth> modules;
  modules[calls[0].depth - 1] = stack.calls.back().function->module;
  const Nanoseconds min_duration = options_.min_duration;
  const unsigned common_flags = stack.common_flags;
  for (const WholeCall& call : calls) {
    prefetch_later_call(&call);
    if (call.duration < min_duration) continue;
    const Function& function = *call.function;
    const std::uint32_t depth = base + call.depth;
    if (!fits_run(function, depth)) [[unlikely]]
      start_run(stack, function, depth, stack.next_serial());
    modules[call.depth] = function.module;
    const bool changes_module = modules[call.depth - 1] != function.module;
    const std::uint32_t end = packed_end({call.duration, call.instructions, call.ending});
    chunk_.rows.push_back(
        {entry_of(function, depth, call.flags | common_flags, changes_module), end});
  }
}

void CallLister::on_forest(Stack& stack, const Forest& forest) {
  const std::span calls = forest.calls;
  const std::uint64_t next_serial = stack.next_serial() + calls.size();
  if (is_listing_ && lists_all_plainly_) {
    add_rows(stack, calls);
  } else if (!queries_.empty() ||
             (is_listing_ && stack.calls.size() <= options_.depth.value_or(~0U))) {
    stack.replay(forest, calls);
  }
  next_serial_ = next_serial;
}

void CallLister::on_enter(const Stack& stack, Call& call) {
  if (call.serial < first_root_serial) next_serial_ = call.serial + 1;
  call.mark = not_listed;
  const bool is_named = is_chosen(*call.function);
  if (call.serial >= first_root_serial && is_first_pass_) {
    is_listing_ &= !depends_on_roots_;
    run_ = {};
    return;
  }
  if (!is_listing_) return;

  const auto depth = static_cast<std::uint32_t>(stack.calls.size() - 1);
  if (!queries_.empty()) {
    std::uint32_t& chosen = entry_for(chosen_depths_, stack.id);
    if (chosen == 0 || chosen > depth) chosen = is_named ? depth + 1 : 0;
    if (chosen == 0) return listed_stack_.reset();
    if (std::exchange(chosen_depth_, chosen - 1) != chosen - 1) run_ = {};
  }
  if (options_.depth && depth - chosen_depth_ > *options_.depth) return;
  const bool is_shown = options_.modules.empty() || is_in_chosen_module(*call.function);
  if (!is_shown && !details_.ancestors) return;

  if (details_.ancestors && std::exchange(listed_stack_, stack.id) != stack.id) {
    for (std::uint32_t level = 0; level < depth; ++level) {
      add_row(stack, level, true);
      chunk_.rows.back().end = 0;
    }
  }
  call.mark = add_row(stack, depth, !is_shown);
}

void CallLister::on_stretch(const Stack& stack) {
  if (!is_listing_) return;
  CallRun& run = add_run(stack, CallRun::Kind::roots);
  run.start = stack.progress.now;
  run.flags = entry_unseen | stack.common_flags;
}

void CallLister::drop_last_row() {
  chunk_.rows.pop_back();
  if (details_.starts) chunk_.starts.pop_back();
  if (details_.callers) chunk_.callers.pop_back();
}

void CallLister::on_leave(const Stack& stack, const Call& call, Ending ending) {
  const CallEnd end{stack.progress.elapsed - call.start.elapsed,
                    stack.progress.instructions - call.start.instructions, ending};
  if (call.serial < chunk_serial_ || call.serial >= first_root_serial) {
    if (is_first_pass_) long_calls_.push_back({call.serial, end});
    return;
  }
  if (call.mark == not_listed) return;
  const bool is_last =
      call.mark + 1 == chunk_.rows.size() && call.mark >= chunk_.runs.back().first_row;
  if (is_last && end.duration < options_.min_duration) return drop_last_row();
  chunk_.rows[call.mark].end = packed_end(end);
}

void CallLister::on_gap(const Stack& stack, const Event& gap) {
  if (!is_listing_ || stack.calls.empty() || gap.reason == GapReason::none) return;
  add_run(stack, CallRun::Kind::gap).depth = static_cast<std::uint32_t>(gap.reason);
}

}  // namespace hwtrace::analysis
