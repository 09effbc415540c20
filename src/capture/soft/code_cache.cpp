#include "capture/soft/code_cache.h"

#include <algorithm>
#include <bit>

namespace hwtrace::capture::soft {
namespace {

constexpr std::size_t longest_chain = 12;  // of fragments that calls return to
constexpr std::size_t table_entries = 1 << 16;
// Code that keeps changing may be data that lies after a branch or a store.
constexpr unsigned invalidations_until_brief = 3;

// A bijection whose low bits, which pick the bucket, depend on all of the address.
std::uint64_t packed(const std::pair<Address, Mode>& key) {
  return std::rotl((key.first << 2 | static_cast<unsigned>(key.second)) * 0x9e3779b97f4a7c15, 32);
}

bool ends_fragment(const Instruction& instruction) {
  const bool goes_on =
      instruction.kind == BranchKind::none || instruction.kind == BranchKind::conditional;
  return !goes_on || instruction.must_step || instruction.never_ends;
}

}  // namespace

CodeCache::CodeCache(SharedView memory, CodeMirror& code, Style style)
    : emitter_(memory), code_(code), translator_(emitter_, code.gate(), style) {}

void CodeCache::reset() {
  emitter_.reset();
  targets_.clear();
  by_key_.clear();
  by_page_.clear();
  tables_ready_.reset();
}

void CodeCache::prepare_table(Mode mode) {
  const auto number = static_cast<unsigned>(mode);
  if (tables_ready_.test(number)) return;
  tables_ready_.set(number);
  std::fill_n(emitter_.table(mode), table_entries,
              emitter_.remote(runtime_offset(hwtrace_soft_miss)));
}

std::optional<Offset> CodeCache::fragment(Address pc, Mode mode) {
  const Target* target = demand({pc, mode}, false);
  return target ? std::optional(target->entrances.plain) : std::nullopt;
}

std::optional<Offset> CodeCache::follow_link(Offset site) {
  const Site* link = emitter_.site_at(site);
  if (!link || link->reason != SOFT_REASON_LINK) return std::nullopt;
  const Key key{link->pc, link->mode};
  if (!demand(key, false)) return std::nullopt;
  Target& target = target_at(key);
  if (!std::ranges::contains(target.links, site)) target.links.push_back(site);
  point(site, target);
  return target.entrances.plain;
}

bool CodeCache::make_reachable(Address pc, Mode mode) { return demand({pc, mode}, true); }

const CodeCache::Target* CodeCache::demand(Key key, bool with_entry) {
  if (key.second > Mode::paused) return nullptr;
  if (!code_.is_executable(key.first)) code_.refresh();
  successors_.clear();
  emitter_.use_huge_pages();
  const Target* target = translate(key, with_entry, false);
  for (unsigned ahead = 0; ahead < lookahead_ && !successors_.empty();) {
    const Successor next = successors_.front();
    successors_.pop_front();
    const Offset before = emitter_.here();
    translate(next.key, next.by_return, true);
    ahead += emitter_.here() != before;
  }
  return target;
}

const CodeCache::Target* CodeCache::translate(Key key, bool with_entry, bool guessed) {
  const auto [pc, mode] = key;
  if (!code_.is_executable(pc)) return nullptr;
  Target& target = target_at(key);
  const bool only_entry = with_entry && translator_.is_watched(pc, mode);
  with_entry &= target.entry.start == 0;
  const bool needs_fragment = target.entrances.plain == 0 && !only_entry;
  if (!needs_fragment && !with_entry) return &target;
  if (full()) return nullptr;
  prepare_table(mode);

  Source source;
  source.code = code_.fetch(pc, source.buffer);
  std::vector<Target*> made;
  if (needs_fragment) {
    if (!read_fragment(key, source, guessed)) return nullptr;
    // An entry that outlives its fragment keeps the chain short where code changes often.
    if (with_entry && !source.code.generated) add_entry(key, target, source.code, true);
    made = add_fragments(key, source);
  }
  if (with_entry && target.entry.start == 0) add_entry(key, target, source.code, false);
  connect_new_links();

  // Only now is all of it fit to run.
  for (const Target* fragment : made) {
    for (const Offset site : fragment->links) point(site, *fragment);
  }
  if (with_entry) {
    std::atomic_ref(emitter_.table(mode)[pc % table_entries])
        .store(emitter_.remote(target.entry.start), std::memory_order_release);
  }
  return &target;
}

// The code that a call returns to follows it in the cache too, which saves a jump.
std::vector<CodeCache::Target*> CodeCache::add_fragments(Key key, Source& first) {
  const Mode mode = key.second;
  std::vector<Target*> made;
  Source following;
  for (Source* source = &first;; source = &following) {
    const Address pc = source->instructions.front().pc;
    const BranchKind ending = source->instructions.back().kind;
    const Address next = source->instructions.back().next();
    Target& target = *made.emplace_back(&target_at({pc, mode}));
    if (source != &first) target.return_match = translator_.return_into_next();
    target.entrances =
        translator_.translate({source->instructions, mode, source->code.generated,
                               source->code.can_change, sections_.find(pc), source != &first});
    target.size = next - pc;
    if (!translator_.awaits_return()) {
      if (ending == BranchKind::call || ending == BranchKind::indirect_call ||
          ending == BranchKind::syscall) {
        successors_.push_front({{next, mode}, true});
      }
      return made;
    }
    following.code = code_.fetch(next, following.buffer);
    if (made.size() == longest_chain || has_fragment({next, mode}) ||
        translator_.is_watched(next, mode) || !read_fragment({next, mode}, following, true)) {
      translator_.return_by_link();
      return made;
    }
  }
}

CodeCache::Target& CodeCache::target_at(Key key) {
  Target*& target = by_key_[packed(key)];
  if (!target) {
    target = &targets_.emplace_back(Target{.pc = key.first});
    by_page_[key.first / CodeMirror::page_size].push_back(target);
  }
  return *target;
}

bool CodeCache::has_fragment(Key key) const {
  const auto found = by_key_.find(packed(key));
  return found != by_key_.end() && found->second->entrances.plain != 0;
}

// A guess that the code will run is no reason to copy it into the recording.
bool CodeCache::read_fragment(Key key, Source& source, bool guessed) {
  const bool brief = target_at(key).invalidations >= invalidations_until_brief;
  source.instructions = read_instructions(key, source.code, brief);
  if (source.instructions.empty()) return false;
  const Bytes bytes = source.code.bytes.first(source.instructions.back().next() - key.first);
  if (guessed) return code_.is_recorded(key.first, bytes);
  code_.publish(key.first, bytes);
  return true;
}

std::vector<Instruction> CodeCache::read_instructions(Key key, const CodeMirror::Code& code,
                                                      bool brief) {
  const auto [start, mode] = key;
  const bool thorough = code.can_change || sections_.find(start);
  Address boundary = std::min(code_.gate().next_boundary(start), sections_.next_boundary(start));
  std::vector<Instruction> instructions;
  instructions.reserve(32);
  unsigned conditionals = 0;
  for (Address pc = start; pc < boundary;) {
    const auto instruction = decode(code.bytes.subspan(pc - start), pc, thorough);
    if (!instruction) break;
    instructions.push_back(*instruction);
    pc = instruction->next();
    if (const CriticalSection* found = sections_.consider(instruction->constant, code_)) {
      emitter_.publish(sections_.all());
      drop_fragments(found->start, found->end);
      boundary = std::min(boundary, sections_.next_boundary(start));
    }
    if (ends_fragment(*instruction) || (brief && instruction->stores)) break;
    if (instruction->kind != BranchKind::conditional) continue;
    if (brief || has_fragment({pc, mode}) || ++conditionals == most_conditionals) break;
  }
  return instructions;
}

void CodeCache::add_entry(Key key, Target& target, const CodeMirror::Code& code,
                          bool falls_through) {
  const auto [pc, mode] = key;
  const Offset chain = emitter_.table(mode)[pc % table_entries] - emitter_.remote(0);
  // Another thread may come to a new library with a time stamp from before it was mapped.
  target.entry = translator_.add_entry(pc, mode, chain, code.mapped_late, falls_through);
  target.entry_lasts = code.generated && !falls_through;
}

void CodeCache::connect_new_links() {
  for (const Offset site : translator_.take_links()) {
    const Site& link = *emitter_.site_at(site);
    const Key key{link.pc, link.mode};
    Target& target = target_at(key);
    target.links.push_back(site);
    target.entrances.plain != 0 ? point(site, target) : successors_.push_back({key});
  }
}

void CodeCache::point(Offset site, const Target& target) {
  const Site& link = *emitter_.site_at(site);
  const Entrances entrances =
      target.entrances.plain != 0 ? target.entrances : Entrances{site, site + Site::plain_entry};
  emitter_.patch(link.resume, link.taken ? entrances.taken : entrances.plain);
}

void CodeCache::recheck(Address pc, std::size_t size) {
  std::array<std::uint8_t, longest_fragment> buffer;
  const Bytes code = code_.fetch(pc, std::span(buffer).first(std::min(size, buffer.size()))).bytes;
  if (code.size() < size) return invalidate(pc, pc + size);
  code_.publish(pc, code);  // which invalidates what has changed
}

void CodeCache::invalidate(Address start, Address end) {
  if (!sections_.empty()) {
    sections_.forget(start, end);
    emitter_.publish(sections_.all());
  }
  drop_fragments(start, end);
}

// A thread that is in a fragment finishes it. The space is not used again before a reset().
void CodeCache::drop_fragments(Address start, Address end) {
  const Address first = start - std::min<Address>(start, longest_fragment);
  for (auto page = by_page_.lower_bound(first / CodeMirror::page_size);
       page != by_page_.end() && page->first * CodeMirror::page_size < end; ++page) {
    for (Target* target : page->second) {
      if (target->pc < end && target->pc + std::max<Address>(target->size, 1) > start)
        drop(*target);
    }
  }
}

void CodeCache::drop(Target& target) {
  std::uint8_t* const cache = emitter_.cache().local;
  if (target.entry.start != 0 && !target.entry_lasts)
    cache[std::exchange(target.entry, {}).match] = 0;
  if (target.entrances.plain == 0) return;
  if (target.return_match != 0) cache[std::exchange(target.return_match, 0)] = 0;
  target.entrances = {};
  target.size = 0;
  target.invalidations += target.invalidations < invalidations_until_brief;
  for (const Offset site : std::exchange(target.links, {})) point(site, target);
}

}  // namespace hwtrace::capture::soft
