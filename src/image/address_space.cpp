#include "image/address_space.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>

#include "base/bytes.h"

namespace hwtrace::image {
namespace {

constexpr Address top_address = ~Address{0};

// The entry of a map of disjoint ranges, by start, that holds `address` or else follows it.
template <typename Map>
auto range_from(Map& ranges, Address address) {
  auto next = ranges.upper_bound(address);
  if (next != ranges.begin() && std::prev(next)->second.end > address) --next;
  return next;
}

}  // namespace

Bytes Mapping::code_at(Address address) const {
  if (code == nullptr || address < start || address >= end) return {};
  const Bytes bytes = code->bytes_at(address - start + offset);
  return bytes.first(std::min<std::uint64_t>(bytes.size(), end - address));
}

std::string Mapping::why_missing() const {
  if (code != nullptr) return code->why_missing();
  return "the recording has no copy of the code in " + module->path() +
         "; supply it with --raw FILE:ADDR, or --elf with a core file";
}

const Mapping& LazyMapping::get() const {
  if (file_offset_) {
    std::call_once(settled_, [this] {
      mapping_.bias = start() - mapping_.module->address_of(*file_offset_, end() - start());
    });
  }
  return mapping_;
}

// History as disjoint rectangles of addresses and time. Each is filed under the smallest
// aligned block that holds it. Those filed together all hold the block's middle, so they follow
// each other in time, and a search needs one look for each size of block.
class AddressSpace::Index {
 public:
  struct Patch {
    Address start = 0;
    Address end = 0;
    const LazyMapping* mapping = nullptr;
    Nanoseconds from = 0;
    Nanoseconds last = end_of_time;
  };

  Index(std::span<const Step> steps, bool inherits) {
    for (const Step& step : steps) {
      const Patch patch{step.mapping->start(), step.mapping->end(), step.mapping, step.time};
      if (patch.start >= patch.end || is_live(patch)) continue;
      if (cover(patch) || inherits) changes.push_back({patch.from, patch.start, patch.end});
      add(patch);
    }
    live_.clear();
  }

  const Patch* patch_at(Address address, Nanoseconds time) const {
    for (const auto& [level, blocks] : levels_) {
      const auto filed = blocks.find(block_of(address, level));
      if (filed == blocks.end()) continue;
      const auto next = std::ranges::upper_bound(filed->second, time, {}, &Patch::from);
      if (next == filed->second.begin()) continue;
      const Patch& patch = *std::prev(next);
      if (time <= patch.last && patch.start <= address && address < patch.end) return &patch;
    }
    return nullptr;
  }

  std::map<Address, Patch> first;  // the first mapping of each address
  std::vector<CodeChange> changes;

 private:
  // A patch's level is that of the smallest aligned block of 2^level addresses that holds it.
  static unsigned level_of(const Patch& patch) {
    return std::bit_width(patch.start ^ (patch.end - 1));
  }
  static Address block_of(Address address, unsigned level) { return address & ~low_bits(level); }

  std::vector<Patch>& file_of(const Patch& patch) {
    return levels_[level_of(patch)][block_of(patch.start, level_of(patch))];
  }

  bool is_live(const Patch& patch) const {
    const auto old = range_from(live_, patch.start);
    return old != live_.end() && old->second.mapping == patch.mapping &&
           old->second.start == patch.start && old->second.end == patch.end;
  }

  void add(const Patch& patch) {
    live_.emplace(patch.start, patch);
    file_of(patch).push_back(patch);
  }

  // Ends the patches under `patch`, and renews their rims. Returns whether there were any.
  bool cover(const Patch& patch) {
    std::vector<Patch> covered;
    for (auto old = range_from(live_, patch.start); old != live_.end() && old->first < patch.end;) {
      covered.push_back(old->second);
      old = live_.erase(old);
    }
    Address free = patch.start;
    for (const Patch& old : covered) {
      std::vector<Patch>& filed = file_of(old);
      filed.back().last = patch.from - 1;
      if (old.from == patch.from) filed.pop_back();
      if (free < old.start) first.emplace(free, Patch{free, old.start, patch.mapping});
      free = old.end;
      if (old.start < patch.start) add({old.start, patch.start, old.mapping, patch.from});
      if (old.end > patch.end) add({patch.end, old.end, old.mapping, patch.from});
    }
    if (free < patch.end) first.emplace(free, Patch{free, patch.end, patch.mapping});
    return !covered.empty();
  }

  std::map<Address, Patch> live_;
  std::map<unsigned, std::unordered_map<Address, std::vector<Patch>>> levels_;
};

AddressSpace::AddressSpace() = default;

AddressSpace::AddressSpace(const AddressSpace& parent, Nanoseconds time)
    : parent_(&parent), fork_time_(time), above_(parent.above_), below_(parent.below_) {
  // A long line of forks must not make a long search.
  if (parent.steps_.empty()) {
    parent_ = parent.parent_;
    fork_time_ = parent.fork_time_;
  }
  depth_ = parent_ != nullptr ? parent_->depth_ + 1 : 0;
}

AddressSpace::~AddressSpace() = default;

void AddressSpace::map(Nanoseconds time, const LazyMapping& shared) {
  steps_.push_back({steps_.empty() ? time : std::max(time, steps_.back().time), &shared});
}

void AddressSpace::map(Nanoseconds time, const Mapping& mapping) {
  map(time, *owned_.emplace_back(std::make_unique<LazyMapping>(mapping)));
}

void AddressSpace::set_layers(const AddressSpace* above, const AddressSpace* below) {
  above_ = above;
  below_ = below;
}

const AddressSpace::Index& AddressSpace::index() const {
  std::call_once(indexed_,
                 [this] { index_ = std::make_unique<Index>(steps_, parent_ != nullptr); });
  return *index_;
}

AddressSpace::Hit AddressSpace::find_recorded(Address address, Nanoseconds time) const {
  Address end = top_address;
  const LazyMapping* coming = nullptr;
  for (const AddressSpace* space = this; space != nullptr; space = space->parent_) {
    const Index& index = space->index();
    const auto first = range_from(index.first, address);
    if (first != index.first.end() && first->first <= address) {
      if (const Index::Patch* patch = index.patch_at(address, time)) {
        return {&patch->mapping->get(), std::min(end, patch->end)};
      }
      end = std::min(end, first->second.end);
      if (space == this) coming = first->second.mapping;
    } else if (first != index.first.end()) {
      end = std::min(end, first->first);
    }
    time = space->fork_time_;
  }
  return {coming != nullptr ? &coming->get() : nullptr, end};
}

AddressSpace::Hit AddressSpace::find(Address address, Nanoseconds time) const {
  Address end = top_address;
  for (const AddressSpace* layer : {above_, this, below_}) {
    if (layer == nullptr) continue;
    const Hit hit = layer->find_recorded(address, time);
    end = std::min(end, hit.end);
    if (hit.mapping != nullptr) return {hit.mapping, end};
  }
  return {nullptr, end};
}

std::size_t AddressSpace::read(Address address, Nanoseconds time,
                               std::span<std::uint8_t> to) const {
  std::size_t done = 0;
  while (done < to.size()) {
    const Hit hit = find(address + done, time);
    const Bytes code = hit.mapping != nullptr ? hit.mapping->code_at(address + done) : Bytes{};
    const auto count =
        std::min<std::uint64_t>({code.size(), to.size() - done, hit.end - (address + done)});
    if (count == 0) break;
    std::copy_n(code.data(), count, to.data() + done);
    done += count;
  }
  return done;
}

std::string AddressSpace::why_missing(Address address, Nanoseconds time) const {
  const Mapping* mapping = find(address, time).mapping;
  if (mapping != nullptr) return mapping->why_missing();
  if (static_cast<std::int64_t>(address) < 0) {
    return "the recording holds no kernel code there; supply it with --elf VMLINUX or --elf KCORE";
  }
  return "no file is known to be mapped there; supply it with --elf FILE[:BASE] or --raw FILE:ADDR";
}

std::span<const CodeChange> AddressSpace::changes() const { return index().changes; }

}  // namespace hwtrace::image
