#include "output/perfetto.h"

#include <fmt/core.h>

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <set>
#include <unordered_map>

#include "output/names.h"

namespace hwtrace::output {
namespace {

using analysis::Timeline;
using protozero::pbf_writer;

// Field numbers and values from Perfetto's protos/perfetto/trace.
using Tag = protozero::pbf_tag_type;
constexpr Tag trace_packet = 1;
namespace packet {
enum : Tag {
  timestamp = 8,
  sequence_id = 10,
  track_event = 11,
  interned_data = 12,
  sequence_flags = 13,
  track_descriptor = 60
};
}
namespace event {
enum : Tag {
  category_iids = 3,
  debug_annotations = 4,
  type = 9,
  name_iid = 10,
  track_uuid = 11,
  name = 23,
  source_location_iid = 34
};
}
namespace interned {
enum : Tag { categories = 1, names = 2, annotation_names = 3, source_locations = 4 };
}
namespace entry {
enum : Tag { iid = 1, name = 2, function_name = 3, line_number = 4 };
}
namespace annotation {
enum : Tag { name_iid = 1, bool_value = 2, uint_value = 3 };
}
namespace descriptor {
enum : Tag { uuid = 1, name = 2, process = 3, thread = 4, parent_uuid = 5 };
}
namespace task {
enum : Tag { pid = 1, tid = 2, thread_name = 5, process_name = 6 };
}
enum EventType : std::int32_t { slice_begin = 1, slice_end = 2, instant = 3 };
constexpr std::uint32_t incremental_state_cleared = 1;
enum AnnotationName : std::uint64_t {
  instructions_name = 1,
  tail_name,
  uncertain_name,
  recorder_name
};

class PerfettoWriter {
 public:
  explicit PerfettoWriter(const Timeline& timeline) : timeline_(timeline) {
    bytes_.reserve(timeline.slices.size() * 2 * perfetto_bytes_per_slice);
    new_packet().add_uint32(packet::sequence_flags, incremental_state_cleared);
    for (const char* name : {"instructions", "tail call", "uncertain", "recorder ns"})
      intern(interned::annotation_names, name);
  }

  void add_tracks() {
    for (const Timeline::Track& track : timeline_.tracks) machines_.emplace(track.context->machine);
    std::map<std::uint32_t, const flow::Context*> threads;
    for (std::uint32_t index = 0; index < timeline_.tracks.size(); ++index) {
      const Timeline::Track& track = timeline_.tracks[index];
      const flow::Context& context =
          *threads.try_emplace(track.thread, track.context).first->second;
      add_track(track, context, index + 1);
    }
  }

  void add_slices() {
    std::vector<std::vector<const Timeline::Slice*>> by_track(timeline_.tracks.size());
    for (const Timeline::Slice& slice : timeline_.slices) by_track[slice.track].push_back(&slice);
    for (const auto& slices : by_track) add_track_slices(slices);
  }

  void add_instant(Nanoseconds time, std::uint32_t track, std::string_view text) {
    add_event(time, track, instant, [&](pbf_writer& fields) {
      fields.add_string(event::name, text.data(), text.size());
    });
  }

  std::string take() { return std::move(bytes_); }

 private:
  pbf_writer new_packet() {
    pbf_writer fields(trace_, trace_packet);
    fields.add_uint32(packet::sequence_id, 1);
    return fields;
  }

  std::uint64_t intern(Tag table, std::string_view name,
                       const std::function<void(pbf_writer&)>& add_more = {}) {
    pbf_writer outer = new_packet();
    pbf_writer data(outer, packet::interned_data);
    pbf_writer fields(data, table);
    fields.add_uint64(entry::iid, ++interned_counts_[table]);
    fields.add_string(entry::name, printable(name));
    if (add_more) add_more(fields);
    return interned_counts_[table];
  }

  // Perfetto knows one machine, so the ids of others, and unknown ones, are moved out of the way.
  std::int32_t shown_id(const flow::Context& context, std::int32_t id,
                        std::uint32_t stand_in) const {
    constexpr std::int32_t ids_per_machine = 10'000'000;
    const auto machine = static_cast<std::int32_t>(
        std::distance(machines_.begin(), machines_.find(context.machine)) % 200);
    return machine * ids_per_machine +
           (context.tid > 0 && id > 0 ? id % ids_per_machine
                                      : ids_per_machine / 2 + static_cast<std::int32_t>(stand_in));
  }

  template <typename Fill>
  void add_descriptor(std::uint64_t uuid, Fill fill) {
    pbf_writer outer = new_packet();
    pbf_writer fields(outer, packet::track_descriptor);
    fields.add_uint64(descriptor::uuid, uuid);
    fill(fields);
  }

  std::uint64_t process_track(const flow::Context& context) {
    const std::int32_t pid = shown_id(context, context.pid, 0);
    const std::uint64_t uuid = std::uint64_t{1} << 32 | static_cast<std::uint32_t>(pid);
    if (!processes_.insert(pid).second) return uuid;
    const std::string machine = context.machine != 0 ? fmt::format("vm {}: ", context.machine) : "";
    add_descriptor(uuid, [&](pbf_writer& fields) {
      pbf_writer process(fields, descriptor::process);
      process.add_int32(task::pid, pid);
      process.add_string(task::process_name,
                         machine + (context.tid > 0 ? printable(context.comm) : "CPUs"));
    });
    return uuid;
  }

  void add_track(const Timeline::Track& track, const flow::Context& context, std::uint64_t uuid) {
    const std::uint64_t process = process_track(context);
    add_descriptor(uuid, [&](pbf_writer& fields) {
      if (track.lane == Timeline::Lane::calls && !track.coroutine) {
        pbf_writer thread(fields, descriptor::thread);
        thread.add_int32(task::pid, shown_id(context, context.pid, 0));
        thread.add_int32(task::tid, shown_id(context, context.tid, track.thread + 1));
        const bool keeps_ids = context.tid > 0 && context.machine == *machines_.begin();
        thread.add_string(task::thread_name,
                          keeps_ids ? printable(context.comm) : thread_title(context));
        return;
      }
      fields.add_uint64(descriptor::parent_uuid, process);
      constexpr const char* lanes[] = {"", "waits for the recorder", "off CPU", "in its guest"};
      const char* lane = lanes[static_cast<std::size_t>(track.lane)];
      fields.add_string(descriptor::name, track.coroutine
                                              ? fmt::format("stack {}", *track.coroutine)
                                              : fmt::format("{} {}", thread_title(context), lane));
    });
  }

  template <typename Fill>
  void add_event(Nanoseconds time, std::uint32_t track, EventType type, Fill fill) {
    pbf_writer outer = new_packet();
    outer.add_uint64(packet::timestamp, time);
    pbf_writer fields(outer, packet::track_event);
    fields.add_enum(event::type, type);
    fields.add_uint64(event::track_uuid, track + 1);
    fill(fields);
  }

  // The system's libraries are left out: their debug files take long to read.
  std::uint64_t location_of(const analysis::Site* caller) {
    if (caller == nullptr) return 0;
    if (const auto known = site_locations_.find(caller); known != site_locations_.end())
      return known->second;
    const auto line = analysis::is_system_module(caller->function->module_path())
                          ? std::nullopt
                          : caller->exit_line();
    if (!line) return site_locations_[caller] = 0;
    std::uint64_t& id = locations_[{line->file, line->line, caller->function->name}];
    if (id == 0) {
      id = intern(interned::source_locations, line->file, [&](pbf_writer& fields) {
        fields.add_string(entry::function_name, printable(caller->function->name));
        fields.add_uint32(entry::line_number, line->line);
      });
    }
    return site_locations_[caller] = id;
  }

  std::pair<std::uint64_t, std::uint64_t> name_and_category(const analysis::Function& function) {
    auto& ids = analysis::entry_for(functions_, function.id);
    if (ids.first != 0) return ids;
    std::uint64_t& category = categories_[function.module_path()];
    if (category == 0) {
      category = intern(interned::categories, function.module != nullptr
                                                  ? analysis::file_name_of(function.module_path())
                                                  : "hwtrace");
    }
    return ids = {intern(interned::names, function.name), category};
  }

  void begin(const Timeline::Slice& slice) {
    const auto ids = name_and_category(*slice.function);
    const std::uint64_t location = location_of(slice.caller);
    const Nanoseconds start = timeline_.shown_time(slice.start);
    add_event(start, slice.track, slice_begin, [&](pbf_writer& fields) {
      fields.add_uint64(event::name_iid, ids.first);
      fields.add_uint64(event::category_iids, ids.second);
      if (location != 0) fields.add_uint64(event::source_location_iid, location);
      const auto annotate = [&](AnnotationName name, Tag kind, std::uint64_t value) {
        if (value == 0) return;
        pbf_writer note(fields, event::debug_annotations);
        note.add_uint64(annotation::name_iid, name);
        note.add_uint64(kind, value);
      };
      annotate(instructions_name, annotation::uint_value, slice.instructions);
      annotate(tail_name, annotation::bool_value, (slice.flags & analysis::tail_call) != 0 ? 1 : 0);
      annotate(uncertain_name, annotation::bool_value,
               (slice.flags & analysis::uncertain) != 0 ? 1 : 0);
      if (slice.start != 0 && slice.end - slice.start > slice.duration) {
        const Nanoseconds shown = timeline_.shown_time(slice.end) - start;
        annotate(recorder_name, annotation::uint_value, shown - std::min(shown, slice.duration));
      }
    });
  }

  // Slices come in order of their ends. Going backwards, each one's callees lie between its end
  // and its beginning.
  void add_track_slices(std::span<const Timeline::Slice* const> slices) {
    LargeVector<std::pair<const Timeline::Slice*, EventType>> events;
    events.reserve(2 * slices.size());
    std::vector<const Timeline::Slice*> open;
    const auto begin_down_to = [&](std::uint32_t depth) {
      for (; !open.empty() && open.back()->depth >= depth; open.pop_back())
        events.emplace_back(open.back(), slice_begin);
    };
    for (auto slice = slices.rbegin(); slice != slices.rend(); ++slice) {
      begin_down_to((*slice)->depth);
      events.emplace_back(*slice, slice_end);
      open.push_back(*slice);
    }
    begin_down_to(0);
    for (auto each = events.rbegin(); each != events.rend(); ++each) {
      const auto [slice, type] = *each;
      type == slice_begin
          ? begin(*slice)
          : add_event(timeline_.shown_time(slice->end), slice->track, type, [](pbf_writer&) {});
    }
  }

  const Timeline& timeline_;
  std::string bytes_;
  pbf_writer trace_{bytes_};
  std::set<std::int32_t> machines_;
  std::set<std::int32_t> processes_;
  std::array<std::uint64_t, interned::source_locations + 1> interned_counts_ = {};
  std::vector<std::pair<std::uint64_t, std::uint64_t>> functions_;  // by Function::id
  std::map<std::string_view, std::uint64_t> categories_;
  std::map<std::tuple<std::string_view, std::uint32_t, std::string_view>, std::uint64_t> locations_;
  std::unordered_map<const analysis::Site*, std::uint64_t> site_locations_;
};

}  // namespace

std::string perfetto_trace(const Timeline& timeline) {
  PerfettoWriter writer(timeline);
  writer.add_tracks();
  writer.add_slices();
  for (const Timeline::Mark& mark : timeline.marks)
    writer.add_instant(timeline.shown_time(mark.time), mark.track, printable(mark.text));
  return writer.take();
}

}  // namespace hwtrace::output
