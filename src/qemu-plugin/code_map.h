#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "capture/qemu/channel.h"
#include "qemu-plugin/block.h"
#include "qemu-plugin/internals.h"

namespace hwtrace::plugin {

// The pages that one vCPU knows to be in the recording. It is asked for every block.
class KnownPages {
 public:
  bool has(Address address, std::uint32_t space, const CodePage& page) const {
    const Entry& entry = entries_[address / code_page_size % entries_.size()];
    return entry.page_number == address / code_page_size &&
           entry.content.load(std::memory_order_relaxed) == content_of(space, page);
  }

 private:
  friend class CodeMap;

  struct Entry {
    std::uint64_t page_number = 0;
    std::atomic<std::uint64_t> content = 0;  // other vCPUs clear it
  };

  static std::uint64_t content_of(std::uint32_t space, const CodePage& page) {
    return std::uint64_t{space} << 32 | page.version.load(std::memory_order_relaxed);
  }
  Entry& entry_at(Address address) { return entries_[address / code_page_size % entries_.size()]; }

  std::array<Entry, 4096> entries_;
};

// Which code lies where, in each address space. It tells the recorder when that changes.
// Any vCPU thread may use it.
class CodeMap {
 public:
  explicit CodeMap(const capture::qemu::Channel& channel) : channel_(channel) {}

  // Keeps a block that starts at `start`, and brings the copies of its pages up to date.
  const Block& add(Block block, Bytes code, Address start, const EmulatedCpu& cpu);
  // QEMU has dropped all its blocks, and no vCPU is running.
  void drop_blocks();

  void attach(KnownPages& known);
  // Sees that the recording has `page` at `address`. Returns the time from which it has; 0 if
  // nothing else was ever there.
  Ticks record(std::int32_t vcpu, KnownPages& known, Address address, std::uint32_t space,
               CodePage& page);
  void forget(std::uint32_t space);
  // No code was replaced after this time.
  Ticks last_change() const { return last_change_; }
  // Has each user page recorded once more, when it next runs.
  void retell();

 private:
  struct Mapped {
    std::uint32_t version = 0;
    std::uint32_t telling = 0;
    Ticks since = 0;
  };
  using Place = std::pair<std::uint32_t, Address>;

  CodePage& update_page(Address address, Bytes code, const EmulatedCpu& cpu);
  Ticks begin_change(Address address);

  const capture::qemu::Channel& channel_;
  std::atomic<Ticks> last_change_ = 0;
  std::mutex mutex_;
  std::deque<Block> blocks_;
  std::map<std::pair<const void*, Address>, CodePage>
      pages_;  // in RAM by host address, else by own
  std::map<Place, Mapped> mapped_;
  std::vector<KnownPages*> caches_;
  std::uint32_t versions_ = 0;
  std::uint32_t telling_ = 0;
};

}  // namespace hwtrace::plugin
