#pragma once

#include <functional>
#include <initializer_list>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "capture/soft/critical_sections.h"
#include "capture/soft/runtime.h"

namespace hwtrace::capture::soft {

inline constexpr std::uint8_t jrcxz_opcode = 0xe3;
inline constexpr std::uint8_t short_jump_opcode = 0xeb;

enum class Register : std::uint8_t { rcx = 1, r11 = 11 };

// Where the program's state is, from one offset of the cache up to the next Mark.
struct Mark {
  Offset offset = 0;
  std::uint16_t flags = 0;
  std::uint8_t scratch = 0;  // the register in SOFT_SCRATCH
  std::int32_t stack = 0;    // to add to RSP
  Address pc = 0;
};

// An indirect branch, and what to add to RSP to take it back.
struct Origin {
  Address pc = 0;
  std::int32_t stack = 0;
};

// A stub that calls the runtime, and what the runtime and the recorder need to know of the call.
struct Site {
  static constexpr Offset plain_entry = 5;  // past the instruction that adds a taken branch

  std::uint8_t code[24] = {};
  Address pc = 0;
  std::uint64_t record = 0;
  std::int32_t resume = 0;  // as a jump's displacement; for a link, the offset of the one to set
  std::uint8_t reason = SOFT_REASON_STAMP;
  Mode mode = Mode::traced;  // from here on
  std::uint16_t length = 0;  // of a system call, or of code that is checked
  Address next = 0;          // of a branch that is reported
  BranchKind kind = BranchKind::none;
  bool reports = false;
  bool taken = false;  // a link that enters before `plain_entry`
  std::uint8_t watch = 0;
};
static_assert(offsetof(Site, pc) == SOFT_SITE_PC && offsetof(Site, watch) == SOFT_SITE_WATCH &&
              offsetof(Site, record) == SOFT_SITE_RECORD &&
              offsetof(Site, resume) == SOFT_SITE_RESUME &&
              offsetof(Site, reason) == SOFT_SITE_REASON &&
              offsetof(Site, mode) == SOFT_SITE_MODE && offsetof(Site, length) == SOFT_SITE_LENGTH);

// Finds Marks and Sites in a code cache, which the guardian can read only through the target.
// Sites grow up from `sites_start`, and Marks down from `code_start`.
class CacheIndex {
 public:
  static constexpr Offset sites_start = 2 << 20;
  static constexpr Offset code_start = SOFT_CACHE_SIZE / 4 * 3;
  using Read = std::function<void(Offset from, void* to, std::size_t size)>;

  explicit CacheIndex(Read read) : read_(std::move(read)) {}

  static constexpr Offset mark_offset(std::uint32_t number) {
    return code_start - (number + 1) * sizeof(Mark);
  }
  // With a fixed or marked address in place of a linear one.
  Mark state_at(Offset offset) const;
  Address pc_of_site(Offset site) const { return get<Address>(site + SOFT_SITE_PC); }
  bool has_sections() const { return get<std::uint32_t>(SOFT_SECTION_COUNT) != 0; }
  // Where a thread at `pc` goes on after it was preempted.
  Address after_preemption(Address pc) const;

 private:
  template <typename T>
  T get(Offset offset) const {
    T value{};
    read_(offset, &value, sizeof value);
    return value;
  }

  Read read_;
};

// Appends machine code, Marks and Sites to a code cache. No instruction of its own changes a flag.
class Emitter {
 public:
  static constexpr Offset sites_start = CacheIndex::sites_start;
  static constexpr Offset code_start = CacheIndex::code_start;

  explicit Emitter(SharedView cache);

  // Drops all but the runtime.
  void reset();
  // Whether the largest fragment might not fit.
  bool full() const;

  const SharedView& cache() const { return cache_; }
  static constexpr Offset table_offset(Mode mode) {
    return SOFT_TABLES + (static_cast<Offset>(mode) << SOFT_TABLE_SHIFT);
  }
  Address* table(Mode mode) const {
    return reinterpret_cast<Address*>(cache_.local + table_offset(mode));
  }
  // Large programs miss the instruction TLB all the time. Call it now and then.
  void use_huge_pages();
  Offset here() const { return here_; }
  Address remote(Offset offset) const { return cache_.remote + offset; }

  // The state before the next instruction.
  void mark(unsigned flags, Address pc, std::int32_t stack = 0, unsigned scratch = 0);
  // Numbers have 24 bits.
  std::uint32_t add_origin(Address pc, std::int32_t stack);
  Origin origin(std::uint32_t number) const;
  void publish(const std::vector<CriticalSection>& sections) const;
  CacheIndex index() const;

  void bytes(Bytes code);
  void bytes(std::initializer_list<std::uint8_t> code) { bytes(Bytes(code.begin(), code.size())); }
  template <typename T>
  void value(T number) {
    bytes(bytes_of(number));
  }
  void save(Register from, unsigned field);
  void load(Register to, unsigned field);
  // An instruction whose memory operand is a field of the context.
  void with_field(std::initializer_list<std::uint8_t> opcode, unsigned reg, unsigned field);
  void load_constant(Register to, std::uint64_t constant);
  // Ends an instruction with the displacement of `to`. Returns where that is.
  Offset displacement(Offset to);
  // A jump whose displacement can be changed while it runs.
  Offset patchable(std::initializer_list<std::uint8_t> opcode, Offset to = 0);
  Offset jump(Offset to = 0) { return patchable({0xe9}, to); }
  // A short jump forward, and the place that it goes to.
  Offset short_jump(std::uint8_t opcode);
  void land(Offset short_jump);

  void patch(Offset displacement, Offset to) const;

  Offset add_site(Site site, const std::uint8_t* routine = hwtrace_soft_site);
  const Site* site_at(Offset offset) const;  // null if there is none

 private:
  void add_mark(const Mark& mark);
  Mark last_mark() const;

  SharedView cache_;
  Offset here_ = 0;
  Offset huge_end_ = code_start;
  std::atomic<Offset> sites_end_ = 0;
  std::uint32_t mark_count_ = 0;
  std::vector<Origin> origins_;
};

}  // namespace hwtrace::capture::soft
