#include "capture/ptrace/code_mirror.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/controls.h"

namespace hwtrace::capture {
namespace {

constexpr Address page_of(Address address) { return address & ~(CodeMirror::page_size - 1); }

template <typename Map>
void erase_pages(Map& pages, Address start, Address end) {
  pages.erase(pages.lower_bound(start), pages.lower_bound(end));
}

// Calls visit(page, offset in the page, offset in the range, size) until it returns false.
template <typename Visit>
void for_each_page_part(Address start, std::size_t size, Visit visit) {
  for (std::size_t done = 0; done < size;) {
    const Address page = page_of(start + done);
    const std::size_t offset = start + done - page;
    const std::size_t part = std::min(size - done, CodeMirror::page_size - offset);
    if (!visit(page, offset, done, part)) return;
    done += part;
  }
}

}  // namespace

bool CodeMirror::Region::continues(const Region& other) const {
  return inode == other.inode && is_module() == other.is_module() &&
         (inode == 0 || start - file_offset == other.start - other.file_offset);
}

CodeMirror::CodeMirror(Recorder& recorder, pid_t pid)
    : recorder_(recorder),
      first_pid_(pid),
      memory_(Tracee(pid).open_memory()),
      gate_(recorder.controls().new_gate()) {}

CodeMirror::CodeMirror(const CodeMirror& parent, pid_t pid)
    : recorder_(parent.recorder_),
      first_pid_(pid),
      memory_(Tracee(pid).open_memory()),
      regions_(parent.regions_),
      gate_(parent.gate_) {
  // Other threads of the parent may have changed its code since the copy was made.
  if (parent.thread_count() > 1) {
    regions_.clear();
  } else {
    fixed_ = parent.fixed_;
    recorded_ = parent.recorded_;
  }
}

void CodeMirror::start_again() {
  memory_ = Tracee(any_thread()).open_memory();
  const auto changed = std::exchange(changed_since_start_, std::nullopt);
  if (!changed) refresh();
  for (const auto& [start, end] : changed.value_or(Ranges())) {
    erase_pages(recorded_, start, end);
    refresh(start, end);
  }
  changed_since_start_.emplace();
}

std::size_t CodeMirror::read(Address address, std::span<std::uint8_t> to) const {
  return std::max<ssize_t>(pread(memory_.get(), to.data(), to.size(), address), 0);
}

const CodeMirror::Region* CodeMirror::region_at(Address address) const {
  const auto found = std::ranges::upper_bound(regions_, address, {}, &Region::end);
  return found != regions_.end() && found->start <= address ? &*found : nullptr;
}

bool CodeMirror::has_code_in(Address start, Address end) const {
  const auto found = std::ranges::upper_bound(regions_, start, {}, &Region::end);
  return found != regions_.end() && found->start < end;
}

void CodeMirror::after_syscall(std::uint64_t number, const Registers& registers) {
  const Address start = registers.rdi;
  const Address end = start + registers.rsi;
  const Address result = registers.rax;
  const bool executable = (registers.rdx & PROT_EXEC) != 0;
  switch (number) {
    case SYS_mmap:
      if (executable || has_code_in(result, result + registers.rsi)) {
        refresh(result, result + registers.rsi);
      }
      return;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      if (executable || has_code_in(start, end)) refresh();
      return;
    case SYS_munmap:
      if (has_code_in(start, end)) refresh();
      return;
    case SYS_mremap:
      if (has_code_in(start, end + 1) || has_code_in(result, result + registers.rdx)) {
        refresh(result, result + registers.rdx);
      }
      return;
    case SYS_shmat:
    case SYS_shmdt:
      refresh();
      return;
    default:
      return;
  }
}

bool CodeMirror::refresh(Address start, Address end) {
  std::vector<Region> before;
  for (MemoryRegion& region : memory_regions(any_thread())) {
    if (region.executable && region.start != hidden_ && region.path != "[vsyscall]") {
      before.push_back({std::move(region)});
      before.back().unwatched = calls_unseen_ && before.back().is_anonymous();
    }
  }
  if (before.empty()) return false;
  before.swap(regions_);

  for (const Region& old : before) {
    for (Address at = old.start; at < old.end;) {
      const auto next = std::ranges::upper_bound(regions_, at, {}, &Region::end);
      const bool mapped = next != regions_.end() && next->start <= at;
      const Address until =
          next == regions_.end() ? old.end : std::min(old.end, mapped ? next->end : next->start);
      const bool kept = mapped && next->continues(old) && next->readable == old.readable &&
                        next->can_change() == old.can_change();
      if (!kept) forget(at, until);
      file_changes_ += !kept && old.has_file();
      at = until;
    }
  }
  if (start < end) forget(start, end);

  for (Region& region : regions_) {
    Address known = region.start;
    for (auto old = std::ranges::upper_bound(before, known, {}, &Region::end);
         old != before.end() && old->start <= known && old->continues(region); ++old) {
      known = old->end;
      region.mapped_late |= old->mapped_late;
    }
    if (known >= region.end && (end <= region.start || start >= region.end)) continue;
    region.mapped_late = !before.empty() && threads_.size() > 1;
    note_change(region.start, region.end);
    if (region.is_module()) add_module(region);
  }
  return true;
}

void CodeMirror::expect_unseen_calls() {
  if (std::exchange(calls_unseen_, true)) return;
  for (Region& region : regions_) region.unwatched = region.is_anonymous();
}

void CodeMirror::catch_up() {
  if (!refresh()) fail("it hides its memory from its owner");
  for (const auto& [page, known] : Pages(fixed_)) {
    const auto now = read_page(page);
    if (!known || !now || *now != *known) forget(page, page + page_size);
  }
}

void CodeMirror::note_change(Address start, Address end) {
  if (changed_since_start_) changed_since_start_->emplace(start, end);
}

void CodeMirror::forget(Address start, Address end) {
  note_change(start, end);
  erase_pages(fixed_, start, end);
  if (on_stale) on_stale(start, end);
}

void CodeMirror::add_module(const Region& region) {
  const pid_t tid = any_thread();
  erase_pages(recorded_, region.start, region.end);
  forget(region.start, region.end);
  if (region.has_file()) {
    ++file_changes_;
    const sideband::Mapping mapping = mapping_of(tid, region);
    const bool new_places = recorder_.controls().map(gate_, mapping, path_to_open(tid, region));
    record([&](Nanoseconds time, const auto& task) { recorder_.add({time, task, mapping}); });
    if (new_places && on_new_places) on_new_places();
  } else {
    record([&](Nanoseconds time, const auto& task) {
      record_region(recorder_, time, task, region, memory_);
    });
  }
}

void CodeMirror::record(const std::function<void(Nanoseconds, const sideband::Task&)>& add) {
  if (on_new_version) on_new_version();
  const Nanoseconds time = recorder_.now();
  std::set<pid_t> told;
  for (const auto& [tid, pid] : threads_) {
    if (told.insert(pid).second) add(time, {.pid = pid, .tid = tid});
  }
  ++version_;
  if (on_new_version) on_new_version();
}

std::shared_ptr<const CodeMirror::Page> CodeMirror::read_page(Address page) const {
  auto bytes = std::make_shared<Page>();
  return read(page, *bytes) == page_size ? bytes : nullptr;
}

const CodeMirror::Page* CodeMirror::fixed_page(Address page) {
  auto& bytes = fixed_[page];
  if (!bytes) bytes = read_page(page);
  return bytes.get();
}

CodeMirror::Code CodeMirror::fetch(Address address, std::span<std::uint8_t> buffer) {
  Code code;
  for_each_page_part(address, buffer.size(), [&](Address page, auto offset, auto done, auto size) {
    const Region* region = region_at(page);
    if (!region) return false;
    if (region->can_change()) {
      if (read(page + offset, buffer.subspan(done, size)) != size) return false;
    } else {
      const Page* bytes = fixed_page(page);
      if (!bytes) return false;
      std::copy_n(bytes->begin() + offset, size, buffer.begin() + done);
    }
    code.bytes = buffer.first(done + size);
    code.generated |= region->can_change() || !region->is_module();
    code.can_change |= region->can_change() && region->readable;
    code.mapped_late |= region->mapped_late;
    return true;
  });
  return code;
}

const CodeMirror::Page* CodeMirror::recorded_page(Address page) {
  if (const auto known = recorded_.find(page); known != recorded_.end()) return known->second.get();
  const Region* region = region_at(page);
  if (!region || !region->is_module()) return nullptr;
  const Page* in_memory = region->can_change() ? nullptr : fixed_page(page);
  if (region->has_file()) {
    // Relocations, breakpoints and hot patches make memory differ from the file.
    const UniqueFd file(open(path_to_open(any_thread(), *region).c_str(), O_RDONLY | O_CLOEXEC));
    Page bytes{};
    if (pread(file.get(), bytes.data(), page_size, page - region->start + region->file_offset) <
        0) {
      return nullptr;
    }
    if (!in_memory || *in_memory != bytes) {
      return (recorded_[page] = std::make_shared<Page>(bytes)).get();
    }
  }
  return in_memory ? (recorded_[page] = fixed_[page]).get() : nullptr;
}

bool CodeMirror::is_recorded(Address address, Bytes code) {
  bool same = true;
  for_each_page_part(address, code.size(), [&](Address page, auto offset, auto done, auto size) {
    const Page* recorded = recorded_page(page);
    same = recorded && std::memcmp(recorded->data() + offset, &code[done], size) == 0;
    return same;
  });
  return same;
}

// A JIT compiler writes whole functions, so the copy takes in what else has changed in the page.
void CodeMirror::publish(Address address, Bytes code) {
  if (is_recorded(address, code)) return;
  const Address base = page_of(address);
  std::vector<std::uint8_t> memory(align_up(address + code.size(), page_size) - base);
  read(base, memory);
  std::ranges::copy(code, &memory[address - base]);

  std::size_t start = recorded_page(base) ? address - base : 0;
  std::size_t end = memory.size();
  if (const Page* last = recorded_page(base + end - page_size)) {
    const std::size_t least = address - base + code.size();
    while (end > least && (*last)[(end - 1) % page_size] == memory[end - 1]) --end;
  }
  record_copy(base + start, {memory.begin() + start, memory.begin() + end});
}

void CodeMirror::record_copy(Address start, std::vector<std::uint8_t> bytes) {
  for_each_page_part(start, bytes.size(), [&](Address page, auto offset, auto done, auto size) {
    note_change(page, page + page_size);
    auto& recorded = recorded_[page];
    auto updated = recorded ? std::make_shared<Page>(*recorded) : std::make_shared<Page>();
    std::copy_n(&bytes[done], size, updated->begin() + offset);
    for (std::size_t at = offset; recorded && on_stale && at < offset + size; ++at) {
      const std::size_t first = at;
      while (at < offset + size && (*recorded)[at] != (*updated)[at]) ++at;
      if (at != first) on_stale(page + first, page + at);
    }
    recorded = std::move(updated);
    return true;
  });
  const Region* region = region_at(start);
  const std::string name = region && region->has_file() ? region->path : "//anon";
  record([&](Nanoseconds time, const auto& task) {
    recorder_.add({time, task, sideband::Code{start, bytes, name}});
  });
}

}  // namespace hwtrace::capture
