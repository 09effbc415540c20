#include "analysis/gaps.h"

#include <fmt/core.h>

#include <algorithm>

#include "hwtrace/output.h"

namespace hwtrace::analysis {
namespace {

const image::Mapping* mapping_of_gap(const Event& gap, const flow::Context& context) {
  if (gap.reason != GapReason::code_missing) return nullptr;
  return context.space_of(gap.at).find(gap.at, gap.time).mapping;
}

}  // namespace

std::string advice_for(const Event& gap, const flow::Context& context) {
  switch (gap.reason) {
    case GapReason::overflow:
      return "the trace unit could not keep up; record with less --timing detail, or with --filter";
    case GapReason::data_lost:
      return "trace data was dropped or overwritten; record with a larger buffer, or with --filter";
    case GapReason::code_missing:
      return printable(context.space_of(gap.at).why_missing(gap.at, gap.time));
    case GapReason::unknown_opcode:
      return "the bytes there are no known instruction; check that --elf or --raw is what ran";
    case GapReason::bad_packet:
    case GapReason::bad_context:
      return "the trace is damaged; 'hwtrace packets' shows where";
    case GapReason::mismatch:
    case GapReason::endless_loop:
      return "the trace does not fit the code; supply the code that ran with --elf or --raw";
    case GapReason::unknown_return:
      return "a return's call lies in an earlier gap; --no-return-compression avoids this";
    case GapReason::none:
      break;
  }
  return "flow is missing";
}

void merge_gaps(std::vector<GapTotal>& into, std::span<const GapTotal> more) {
  into.append_range(more);
  std::map<std::pair<GapReason, std::string>, GapTotal> by_cause;
  for (const GapTotal& gap : into) {
    const auto [entry, is_new] = by_cause.try_emplace({gap.reason, gap.advice}, gap);
    if (is_new) continue;
    entry->second.count += gap.count;
    entry->second.address = std::min(entry->second.address, gap.address);
  }
  into.clear();
  for (const auto& [cause, total] : by_cause) into.push_back(total);
  std::ranges::stable_sort(into, std::greater<>(), &GapTotal::count);
}

void GapLedger::add(const Event& gap, const flow::Context& context) {
  GapTotal& total = totals_[{gap.reason, mapping_of_gap(gap, context)}];
  // The advice may name the address, and must not depend on which thread met which gap.
  if (total.count++ == 0 || gap.at < total.address) {
    total = {gap.reason, total.count, gap.at, advice_for(gap, context)};
  }
}

void GapLedger::add_to(std::vector<GapTotal>& totals) const {
  std::vector<GapTotal> own;
  own.reserve(totals_.size());
  for (const auto& [cause, total] : totals_) own.push_back(total);
  merge_gaps(totals, own);
}

}  // namespace hwtrace::analysis

std::string hwtrace::GapTotal::text() const {
  const std::string place =
      address == no_address ? "" : fmt::format(" {} {:x}", count == 1 ? "at" : "from", address);
  return fmt::format("{} gap{} ({}){}: {}", count, count == 1 ? "" : "s", name_of(reason), place,
                     advice);
}
