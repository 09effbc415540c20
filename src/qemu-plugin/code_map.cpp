#include "qemu-plugin/code_map.h"

#include <algorithm>

namespace hwtrace::plugin {

using capture::qemu::MessageKind;

const Block& CodeMap::add(Block block, Bytes code, Address start, const EmulatedCpu& cpu) {
  const std::lock_guard lock(mutex_);
  const std::size_t first_part = std::min(code.size(), code_page_size - start % code_page_size);
  block.page = &update_page(start, code.first(first_part), cpu);
  if (first_part < code.size()) {
    block.next_page = &update_page(start + first_part, code.subspan(first_part), cpu);
  }
  const auto key_at = [&](std::int64_t distance) -> std::uint64_t {
    const std::uint64_t offset = start % code_page_size + distance;
    return offset < code_page_size ? block.page->version * code_page_size + offset : 0;
  };
  block.key = key_at(0);
  if (block.kind == BranchKind::conditional) {
    block.next_key = key_at(block.size);
    block.target_key = key_at(block.target);
  }
  block.needs_attention = block.next_page != nullptr || block.switches_stack;
  return blocks_.emplace_back(std::move(block));
}

CodePage& CodeMap::update_page(Address address, Bytes code, const EmulatedCpu& cpu) {
  const std::size_t offset = address % code_page_size;
  const std::uint8_t* host = cpu.host_page(address - offset);
  CodePage& page = pages_[{host, host != nullptr ? 0 : address - offset}];
  if (page.version != 0 && std::equal(code.begin(), code.end(), &page.bytes[offset])) return page;
  if (host != nullptr) std::copy_n(host, code_page_size, page.bytes.begin());
  // What was translated is what will run, even if another vCPU has written to it since.
  std::ranges::copy(code, &page.bytes[offset]);
  page.sent = false;
  page.version = ++versions_;
  return page;
}

void CodeMap::drop_blocks() {
  const std::lock_guard lock(mutex_);
  blocks_.clear();
}

void CodeMap::attach(KnownPages& known) {
  const std::lock_guard lock(mutex_);
  caches_.push_back(&known);
}

Ticks CodeMap::record(std::int32_t vcpu, KnownPages& known, Address address, std::uint32_t space,
                      CodePage& page) {
  const std::lock_guard lock(mutex_);
  address -= address % code_page_size;
  const std::uint32_t version = page.version;
  if (!std::exchange(page.sent, true)) {
    channel_.send({MessageKind::page, vcpu}, bytes_of(recording::PageContent{version}), page.bytes);
  }
  Mapped& mapped = mapped_[{space, address}];
  const bool is_user = static_cast<std::int64_t>(address) >= 0;
  if (mapped.version != version || (is_user && mapped.telling != telling_)) {
    const bool replaces = mapped.version != 0 && mapped.version != version;
    const Ticks now = replaces ? begin_change(address) : guest_ticks();
    mapped = {version, telling_, replaces ? now : mapped.since};
    channel_.send({MessageKind::page_mapping, vcpu, now},
                  bytes_of(recording::PageMapping{now, address, space, version, vcpu}));
  }
  KnownPages::Entry& entry = known.entry_at(address);
  entry.page_number = address / code_page_size;
  entry.content = KnownPages::content_of(space, page);
  return mapped.since;
}

Ticks CodeMap::begin_change(Address address) {
  for (KnownPages* cache : caches_) cache->entry_at(address).content = 0;
  // A vCPU that reads a later clock than ours is then sure to see that there was a change.
  last_change_ = ~Ticks{0};
  return last_change_ = guest_ticks();
}

void CodeMap::forget(std::uint32_t space) {
  const std::lock_guard lock(mutex_);
  mapped_.erase(mapped_.lower_bound({space, 0}), mapped_.lower_bound({space + 1, 0}));
}

void CodeMap::retell() {
  const std::lock_guard lock(mutex_);
  ++telling_;
  for (KnownPages* cache : caches_) {
    for (KnownPages::Entry& entry : cache->entries_) entry.content = 0;
  }
}

}  // namespace hwtrace::plugin
