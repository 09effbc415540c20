#include "capture/soft/emitter.h"

#include <sys/mman.h>

#include <algorithm>

namespace hwtrace::capture::soft {
namespace {

constexpr Offset largest_fragment = 4 << 20;  // with those that follow its calls
constexpr Offset fetch_block = 32;            // a CPU sees a change within one as a whole

std::uint8_t rex_for(Register reg) { return static_cast<unsigned>(reg) >= 8 ? 0x4c : 0x48; }

}  // namespace

Emitter::Emitter(SharedView cache) : cache_(cache) {
  std::copy(hwtrace_soft_runtime, hwtrace_soft_runtime_end, cache_.local);
  reset();
}

void Emitter::reset() {
  here_ = code_start;
  sites_end_ = sites_start;
  mark_count_ = 0;
  origins_.clear();
  for (const auto* state = hwtrace_soft_states; state != hwtrace_soft_states_end; state += 2) {
    add_mark({.offset = state[0], .flags = static_cast<std::uint16_t>(state[1])});
  }
}

bool Emitter::full() const {
  return SOFT_CACHE_SIZE - here_ < largest_fragment ||
         CacheIndex::mark_offset(mark_count_) - sites_end_ < 2 * largest_fragment;
}

// A small program is not worth clearing a huge page for. This may fail, and nothing is lost then.
void Emitter::use_huge_pages() {
  constexpr int collapse = 25;  // MADV_COLLAPSE, of Linux 6.1
  constexpr Offset worthwhile = 1 << 20;
  for (; here_ > std::max(huge_end_, code_start + worthwhile); huge_end_ += huge_page_size) {
    madvise(cache_.local + huge_end_, huge_page_size, collapse);
  }
}

void Emitter::mark(unsigned flags, Address pc, std::int32_t stack, unsigned scratch) {
  const Mark mark{here_, static_cast<std::uint16_t>(flags), static_cast<std::uint8_t>(scratch),
                  stack, pc};
  if (last_mark().offset == here_) --mark_count_;
  const Mark last = last_mark();
  const Address implied =
      last.pc + ((flags & SOFT_PC_MASK) == SOFT_PC_LINEAR ? here_ - last.offset : 0);
  const bool same = last.offset >= code_start && last.flags == flags && implied == pc &&
                    last.stack == stack && last.scratch == scratch;
  same ? store(cache_.local + SOFT_MARK_COUNT, mark_count_) : add_mark(mark);
}

void Emitter::add_mark(const Mark& mark) {
  store(cache_.local + CacheIndex::mark_offset(mark_count_), mark);
  std::atomic_signal_fence(std::memory_order_release);  // the recorder may be killed here
  store(cache_.local + SOFT_MARK_COUNT, ++mark_count_);
}

Mark Emitter::last_mark() const {
  return hwtrace::load<Mark>(cache_.local + CacheIndex::mark_offset(mark_count_ - 1));
}

void Emitter::publish(const std::vector<CriticalSection>& sections) const {
  constexpr std::size_t room = (SOFT_TABLES - SOFT_SECTIONS) / sizeof(CriticalSection);
  const std::uint32_t count = std::min(sections.size(), room);
  std::copy_n(sections.begin(), count,
              reinterpret_cast<CriticalSection*>(cache_.local + SOFT_SECTIONS));
  store(cache_.local + SOFT_SECTION_COUNT, count);
}

CacheIndex Emitter::index() const {
  return CacheIndex([cache = cache_.local](Offset from, void* to, std::size_t size) {
    std::memcpy(to, cache + from, size);
  });
}

Address CacheIndex::after_preemption(Address pc) const {
  for (auto left = get<std::uint32_t>(SOFT_SECTION_COUNT); left-- > 0;) {
    const auto section = get<CriticalSection>(SOFT_SECTIONS + left * sizeof(CriticalSection));
    if (section.start <= pc && pc < section.end) return section.abort;
  }
  return pc;
}

std::uint32_t Emitter::add_origin(Address pc, std::int32_t stack) {
  origins_.push_back({pc, stack});
  return origins_.size() - 1;
}

Origin Emitter::origin(std::uint32_t number) const {
  return number < origins_.size() ? origins_[number] : Origin{};
}

Mark CacheIndex::state_at(Offset offset) const {
  if (offset >= sites_start && offset < code_start) {
    const Offset within = (offset - sites_start) % sizeof(Site);
    const unsigned taken = within < Site::plain_entry ? SOFT_THEN_TAKEN : 0;
    return {.flags = static_cast<std::uint16_t>(SOFT_PC_MARKED_SITE | SOFT_BITS_IN_R11 | taken),
            .pc = offset - within};
  }
  std::uint32_t found = 0;
  for (auto end = get<std::uint32_t>(SOFT_MARK_COUNT); end > found + 1;) {
    const std::uint32_t middle = (found + end) / 2;
    (get<Mark>(mark_offset(middle)).offset <= offset ? found : end) = middle;
  }
  auto mark = get<Mark>(mark_offset(found));
  if ((mark.flags & SOFT_PC_MASK) == SOFT_PC_LINEAR) {
    mark.pc += offset - mark.offset;
    mark.flags &= ~SOFT_PC_MASK;
  }
  return mark;
}

void Emitter::bytes(Bytes code) {
  std::ranges::copy(code, cache_.local + here_);
  here_ += code.size();
}

void Emitter::with_field(std::initializer_list<std::uint8_t> opcode, unsigned reg, unsigned field) {
  bytes({0x65});
  bytes(opcode);
  bytes({static_cast<std::uint8_t>((reg & 7) << 3 | 4), 0x25});
  value<std::uint32_t>(field);
}

void Emitter::save(Register from, unsigned field) {
  with_field({rex_for(from), 0x89}, static_cast<unsigned>(from), field);
}

void Emitter::load(Register to, unsigned field) {
  with_field({rex_for(to), 0x8b}, static_cast<unsigned>(to), field);
}

void Emitter::load_constant(Register to, std::uint64_t constant) {
  const auto number = static_cast<unsigned>(to);
  const bool wide = constant > UINT32_MAX;
  if (wide || number >= 8) value<std::uint8_t>(0x40 | wide << 3 | number >> 3);
  value<std::uint8_t>(0xb8 | (number & 7));
  wide ? value(constant) : value<std::uint32_t>(constant);
}

Offset Emitter::displacement(Offset to) {
  value<std::uint32_t>(to - (here_ + 4));
  return here_ - 4;
}

Offset Emitter::patchable(std::initializer_list<std::uint8_t> opcode, Offset to) {
  // Branches ignore a DS prefix, and unlike a NOP it leaves a comparison fused with its jump.
  while ((here_ + opcode.size()) % fetch_block > fetch_block - 4) bytes({0x3e});
  bytes(opcode);
  return displacement(to);
}

Offset Emitter::short_jump(std::uint8_t opcode) {
  bytes({opcode, 0});
  return here_ - 1;
}

void Emitter::land(Offset short_jump) { cache_.local[short_jump] = here_ - (short_jump + 1); }

void Emitter::patch(Offset displacement, Offset to) const {
  if (displacement >= std::max(here_, code_start)) return;  // only a damaged Site says so
  // One store, however it is aligned, and after all the code that it leads to.
  asm volatile("movl %1, (%0)" ::"r"(cache_.local + displacement), "r"(to - (displacement + 4))
               : "memory");
}

Offset Emitter::add_site(Site site, const std::uint8_t* routine) {
  const Offset offset = sites_end_;
  const std::uint64_t kind = site.reports ? SOFT_RECORD_REPORT : SOFT_RECORD_OUTCOMES;
  site.record = kind << 56 | offset;
  store(cache_.local + offset, site);

  const Offset code = std::exchange(here_, offset);
  bytes({0x4f, 0x8d, 0x5c, 0x1b, 0x01});  // lea r11, [r11 + r11 + 1]
  with_field({0xc7}, 0, SOFT_SITE);       // mov dword
  value(offset);
  bytes({0xe9});
  displacement(runtime_offset(routine));
  here_ = code;
  sites_end_.store(offset + sizeof(Site), std::memory_order_release);
  return offset;
}

const Site* Emitter::site_at(Offset offset) const {
  if (offset < sites_start || offset >= sites_end_ || (offset - sites_start) % sizeof(Site) != 0) {
    return nullptr;
  }
  return reinterpret_cast<const Site*>(cache_.local + offset);
}

}  // namespace hwtrace::capture::soft
