#include <zlib.h>

#include <algorithm>

#include "analysis/profiler.h"
#include "api/counting.h"
#include "api/stacks.h"
#include "api/tally_writer.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"

namespace hwtrace {
namespace {

using output::Part;

// Equal for the shards of one run, wherever its recording was copied.
std::uint64_t fingerprint_of(const Trace& trace, const Selection& selection) {
  uLong hash = 0;
  std::uint64_t size = 0;
  const auto add = [&](Bytes bytes) {
    hash = bytes.empty() ? hash : crc32_z(hash, bytes.data(), bytes.size());
  };
  for (const recording::Stream& stream : scene_of(trace).recording().streams) {
    std::array<std::uint8_t, 256> start{};
    stream.bytes.copy(0, start);
    add(start);
    add(bytes_of(stream.tid));
    size += stream.bytes.size();
  }
  for (const auto* ids :
       {&selection.pids, &selection.tids, &selection.machines, &selection.vcpus}) {
    for (const std::int32_t id : *ids) add(bytes_of(id));
  }
  add(bytes_of(selection.from));
  add(bytes_of(selection.to));
  return size << 32 | hash;
}

analysis::Profile profile_stacks(const Trace& trace, const Query& query,
                                 const TallyOptions& options, Findings& findings) {
  StackPasses passes(trace, query, options);
  const auto profiler = passes.run_until_whole([&] {
    return std::make_unique<analysis::Profiler>(
        analysis::Profiler::Options{is_timed(trace), options.per_thread});
  });
  findings = passes.findings();
  return profiler->take_profile(findings.notes);
}

Findings write_tally(const Trace& trace, const Query& query, const TallyOptions& options,
                     bool is_profile, Output& out) {
  TallyWriter writer(options, trace.state().code, is_profile, is_timed(trace));
  const Selection& selection = query.selection;
  Part part{is_profile,
            {{fingerprint_of(trace, selection), selection.shard_count, selection.shard}}};
  if (writer.needs_stacks()) {
    Query own = query;
    // A stack depends on all that ran before it, so parts are exact only if one has all stacks.
    const bool is_part = options.format == TallyFormat::part;
    if (is_part) own.selection.shard = own.selection.shard_count = 1;
    part.stacks.emplace().timed = is_timed(trace);
    if (!is_part || selection.shard == 1)
      part.stacks = profile_stacks(trace, own, options, part.findings);
  }
  if (writer.needs_counts()) {
    part.findings.gaps.clear();
    part.counts = count_flow(trace, query, writer.needs_blocks(), part.findings);
  }
  if (writer.shows_time() && part.findings.decoded) add_timing_notes(trace, part.findings);
  return writer.write(std::move(part), out);
}

void add_part(Part& sum, Part part) {
  sum.is_profile &= part.is_profile;
  sum.shards.append_range(part.shards);
  sum.findings.decoded |= part.findings.decoded;
  analysis::merge_gaps(sum.findings.gaps, part.findings.gaps);
  for (std::string& note : part.findings.notes) {
    if (!std::ranges::contains(sum.findings.notes, note))
      sum.findings.notes.push_back(std::move(note));
  }
  sum.counts.add(std::move(part.counts));
  if (sum.stacks && part.stacks) {
    sum.stacks->add(*part.stacks);
  } else {
    sum.stacks.reset();
  }
}

// Shards that are absent are flow that is absent. Parts of parts may still lack some.
void check_shards(Part& sum, bool must_be_whole) {
  std::ranges::sort(sum.shards);
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::vector<std::uint32_t>> runs;
  for (const Part::Shard& shard : sum.shards)
    runs[{shard.recording, shard.count}].push_back(shard.number);
  for (const auto& [run, numbers] : runs) {
    const std::uint32_t count = run.second;
    if (count == 1) continue;
    if (const auto twice = std::ranges::adjacent_find(numbers); twice != numbers.end()) {
      fail_usage("shard {}/{} of one recording is given twice; leave one out", *twice, count);
    }
    if (!must_be_whole || numbers.size() == count) continue;
    std::uint32_t absent = 1;
    while (absent <= numbers.size() && numbers[absent - 1] == absent) ++absent;
    const GapTotal gap{
        GapReason::data_lost, count - numbers.size(), no_address,
        fmt::format("shards are missing, from {}/{} on; add their parts", absent, count)};
    analysis::merge_gaps(sum.findings.gaps, {&gap, 1});
  }
}

Part read_part_file(const std::string& path) {
  return output::read_part(MappedFile::open(path)->bytes(), printable(path));
}

}  // namespace

Findings write_coverage(const Trace& trace, const Query& query, const TallyOptions& options,
                        Output& out) {
  return write_tally(trace, query, options, false, out);
}

Findings write_profile(const Trace& trace, const Query& query, const TallyOptions& options,
                       Output& out) {
  return write_tally(trace, query, options, true, out);
}

Findings merge_parts(const std::vector<std::string>& paths, const CodeOptions& code,
                     const TallyOptions& options, Output& out) {
  if (paths.empty()) fail_usage("name the parts to merge");
  Part sum = read_part_file(paths[0]);
  for (const std::string& path : std::span(paths).subspan(1)) add_part(sum, read_part_file(path));
  const bool makes_part = options.format == TallyFormat::part;
  check_shards(sum, !makes_part);
  TallyWriter writer(options, code, sum.is_profile, sum.stacks && sum.stacks->timed);
  if (!makes_part && writer.needs_stacks() && !sum.stacks) {
    fail_usage(
        "this format needs stacks, and a part has none; make each with 'hwtrace profile --format "
        "part', without --by");
  }
  return writer.write(std::move(sum), out);
}

}  // namespace hwtrace
