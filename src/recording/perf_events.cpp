#include "recording/perf_events.h"

#include <algorithm>
#include <bit>

#include "recording/limits.h"

namespace hwtrace::recording::perf {
namespace {

// The bits of sample_type that only samples have.
enum SampleField : std::uint32_t {
  data_address = 1 << 3,
  counter_values = 1 << 4,
  call_chain = 1 << 5,
  period = 1 << 8,
  raw_data = 1 << 10,
  branch_stack = 1 << 11,
  user_registers = 1 << 12,
  user_stack = 1 << 13,
  weight = 1 << 14,
  data_source = 1 << 15,
  transaction = 1 << 17,
  interrupt_registers = 1 << 18,
  physical_address = 1 << 19,
  cgroup = 1 << 21,
  data_page_size = 1 << 22,
  code_page_size = 1 << 23,
  weight_struct = 1 << 24,
};

// Indexes in Attr::rest.
constexpr std::size_t branch_sample_type = 3;
constexpr std::size_t user_register_mask = 4;
constexpr std::size_t interrupt_register_mask = 6;

constexpr std::uint64_t trailer_fields =
    sample::tid | sample::time | sample::id | sample::stream_id | sample::cpu | sample::identifier;

std::size_t size_of_words(std::uint64_t bits) { return std::popcount(bits) * std::size_t{8}; }

void skip_items(Cursor& in, std::uint64_t count, std::size_t size) {
  in.skip(in.checked_count(count, size) * size);
}

// Reads the fields that samples and trailers share. Returns the id, or 0.
std::uint64_t read_origin(Cursor& in, std::uint64_t fields, Origin& origin) {
  if (fields & sample::tid) {
    origin.task.pid = in.read<std::int32_t>();
    origin.task.tid = in.read<std::int32_t>();
  }
  if (fields & sample::time) origin.time = std::min(in.read<Nanoseconds>(), end_of_time - 1);
  in.skip(size_of_words(fields & data_address));
  const std::uint64_t id = fields & sample::id ? in.read<std::uint64_t>() : 0;
  in.skip(size_of_words(fields & sample::stream_id));
  if (fields & sample::cpu) origin.cpu = static_cast<std::int32_t>(in.read<std::uint64_t>());
  return id;
}

void skip_counter_values(Cursor& in, std::uint64_t format) {
  constexpr std::uint64_t times = 1 | 2;
  constexpr std::uint64_t id_and_lost = 4 | 16;
  constexpr std::uint64_t group = 8;
  const std::uint64_t count = format & group ? in.read<std::uint64_t>() : 1;
  in.skip(size_of_words(format & times));
  skip_items(in, count, 8 + size_of_words(format & id_and_lost));
}

void skip_branches(Cursor& in, std::uint64_t kind) {
  constexpr std::uint64_t hardware_index = 1 << 17;
  constexpr std::uint64_t counters = 1 << 19;
  const auto count = in.read<std::uint64_t>();
  in.skip(size_of_words(kind & hardware_index));
  skip_items(in, count, 24 + size_of_words(kind & counters));
}

void skip_registers(Cursor& in, std::uint64_t mask) {
  if (in.read<std::uint64_t>() != 0) in.skip(size_of_words(mask));
}

}  // namespace

void Events::add(Bytes attr, Bytes ids) {
  if (attrs_.size() == limit::events) {
    throw LimitError(fmt::format("it is past the limit of {} events", limit::events));
  }
  std::memcpy(static_cast<void*>(&attrs_.emplace_back()), attr.data(),
              std::min(attr.size(), sizeof(Attr)));
  for (std::size_t at = 0; at + 8 <= ids.size(); at += 8) {
    attr_by_id_[load<std::uint64_t>(&ids[at])] = attrs_.size() - 1;
  }
}

const Attr& Events::attr_of(std::uint64_t id) const {
  const auto found = attr_by_id_.find(id);
  return attrs_[found == attr_by_id_.end() ? 0 : found->second];
}

Origin Events::take_trailer(Bytes& body, std::uint16_t flags) const {
  Origin origin;
  if (attrs_.empty() || !(attrs_[0].flags & attr_flag::sample_id_all)) return origin;
  // Where attrs differ, the id is as far from the end in all of them.
  const std::uint64_t common = attrs_[0].sample_type;
  const std::size_t id_distance =
      common & sample::identifier ? 8
                                  : 8 + size_of_words(common & (sample::stream_id | sample::cpu));
  const bool has_id = (common & (sample::identifier | sample::id)) && body.size() >= id_distance;
  const auto id = has_id ? load<std::uint64_t>(&body[body.size() - id_distance]) : 0;
  origin.attr = &attr_of(id);
  const std::uint64_t fields = origin.attr->sample_type & trailer_fields;
  Cursor in(body, "a record");
  body = in.take(body.size() - size_of_words(fields));
  read_origin(in, fields, origin);
  const unsigned mode = flags & misc::mode_mask;
  if (mode == misc::guest_kernel || mode == misc::guest_user) {
    const auto guest = guests_.find(id);
    origin.task.machine = guest != guests_.end() ? guest->second.machine : unknown_guest;
    if (guest != guests_.end()) origin.task.vcpu = guest->second.vcpu;
  }
  return origin;
}

Sample Events::read_sample(Bytes body) const {
  if (attrs_.empty()) return {};
  Sample found;
  Cursor in(body, "a sample");
  const std::uint64_t common = attrs_[0].sample_type;
  Cursor ahead = in;
  if (!(common & sample::identifier)) {
    ahead.skip(size_of_words(common & (sample::ip | sample::tid | sample::time | data_address)));
  }
  const Attr& attr =
      attr_of(common & (sample::identifier | sample::id) ? ahead.read<std::uint64_t>() : 0);
  const std::uint64_t fields = attr.sample_type;
  found.origin.attr = &attr;
  in.skip(size_of_words(fields & (sample::identifier | sample::ip)));
  read_origin(in, fields, found.origin);
  in.skip(size_of_words(fields & period));
  if (fields & counter_values) skip_counter_values(in, attr.read_format);
  if (fields & call_chain) skip_items(in, in.read<std::uint64_t>(), 8);
  if (fields & raw_data) found.raw = in.take(in.read<std::uint32_t>());
  if (!(fields & sample::aux)) return found;
  if (fields & branch_stack) skip_branches(in, attr.rest[branch_sample_type]);
  if (fields & user_registers) skip_registers(in, attr.rest[user_register_mask]);
  if ((fields & user_stack) && !in.take(in.read<std::uint64_t>()).empty()) in.skip(8);
  in.skip(size_of_words(fields & (weight | weight_struct | data_source | transaction)));
  if (fields & interrupt_registers) skip_registers(in, attr.rest[interrupt_register_mask]);
  in.skip(size_of_words(fields & (physical_address | cgroup | data_page_size | code_page_size)));
  found.aux = in.take(in.read<std::uint64_t>());
  return found;
}

}  // namespace hwtrace::recording::perf
