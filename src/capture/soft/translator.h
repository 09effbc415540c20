#pragma once

#include "capture/soft/critical_sections.h"
#include "capture/soft/emitter.h"
#include "capture/soft/instruction.h"
#include "pt/gate.h"

namespace hwtrace::capture::soft {

// R11 holds under 48 outcomes after a fragment's one check, so this many more fit, and a return.
inline constexpr unsigned most_conditionals = 14;

// What a session needs of translated code.
struct Style {
  bool selective = false;  // there are filters or triggers
  // Records can go straight to the unit: no filter or timer needs to hear of each.
  bool plain = false;
  // Traced code matches returns with calls itself, and records neither. That is much faster, but
  // leaves no place for their times, and few for a PSB. Untraced code always does.
  bool matches_returns = false;
};

// That of a thread at `pc`. `running`: its triggers let it be traced.
Mode mode_at(const pt::Gate& gate, Address pc, bool running);

// A fragment to translate: instructions that follow each other in memory, of which only the last
// may always branch.
struct Job {
  std::span<const Instruction> code;
  Mode mode = Mode::traced;
  bool generated = false;   // the thread must have a time stamp later than all recorded code
  bool can_change = false;  // the code must be checked each time it runs
  const CriticalSection* section = nullptr;
  bool after_return = false;
};

// The first instructions of a fragment.
struct Entrances {
  Offset taken = 0;  // adds a taken branch to the outcomes first
  Offset plain = 0;
};

// A link in a chain of the indirect branch table.
struct Entry {
  Offset start = 0;
  Offset match = 0;  // the displacement of a short jump; with 0, no address matches
};

// Writes fragments. Their direct branches lead to link Sites, for the caller to connect.
class Translator {
 public:
  Translator(Emitter& emitter, const pt::Gate& gate, Style style)
      : out_(emitter), gate_(gate), style_(style) {}

  Entrances translate(const Job& job);
  // Whether the last fragment ended in a call, whose return must be given a way on, at once:
  bool awaits_return() const { return return_match_ != 0; }
  // into the fragment that is translated next (gives the Entry::match that leads there),
  Offset return_into_next();
  // or by a link.
  void return_by_link();

  // Compares the target of an indirect branch with `pc`, and goes on at `otherwise` if they differ
  // or, with `wants_stamp`, if there is new code. With `falls_through` the fragment comes next.
  Entry add_entry(Address pc, Mode mode, Offset otherwise, bool wants_stamp, bool falls_through);
  // Whether the recorder must hear that a thread in `mode` has come to `pc`.
  bool is_watched(Address pc, Mode mode) const;

  // The link Sites made since the last call.
  std::vector<Offset> take_links() { return std::exchange(links_, {}); }

 private:
  bool traced() const { return job_.mode == Mode::traced; }
  bool matches_returns() const { return !traced() || style_.matches_returns; }
  unsigned resting() const;
  void rest_at(Address pc, unsigned flags = 0) { out_.mark(resting() | flags, pc); }
  void lend_r11(Address pc, unsigned flags = 0);
  void reclaim_r11(Address pc, unsigned flags = 0);

  // Straight-line code: translator.cpp.
  void translate_instruction(const Instruction& instruction);
  void copy(const Instruction& instruction);
  void copy_absolute(const Instruction& instruction);
  void copy_with_scratch(const Instruction& instruction);
  void copy_guarded(const Instruction& instruction);
  std::size_t place_for_flush() const;
  void check_bits(Address pc, bool flags_are_dead);
  std::size_t check_code(std::size_t first);
  Offset detour(Address pc, const std::uint8_t* routine);
  void come_back(Offset site, Address pc);

  // Branches: translator_branches.cpp.
  bool is_trigger(Address pc, Mode mode) const;
  bool is_watched(Address to) const;
  void link(Offset displacement, Address to, Mode mode, bool taken);
  Offset watch_site(BranchKind kind, Address next, Address to, bool reports);
  void go_to(BranchKind kind, Address next, Address to);
  void go_to_site(Offset site);
  void conditional(const Instruction& branch);
  void take_branch(Offset displacement, const Instruction& branch);

  // Calls, returns and indirect branches: translator_transfers.cpp.
  void push_return_address(const Instruction& call);
  void direct_call(const Instruction& call);
  void prefetch_ring();
  void recorded_call(const Instruction& call);
  void matched_call(const Instruction& call, unsigned state);
  void compare_return_address(Address expected);
  void end_matched_call();
  void matched_return(const Instruction& ret);
  void indirect(const Instruction& branch);
  unsigned fetch_target(const Instruction& branch);
  void load_target(const Instruction& branch, Register to);
  void write_record(const Instruction& branch, std::uint32_t origin, bool links, unsigned undone);
  void commit_and_dispatch(bool two_records);
  void dispatch();

  Emitter& out_;
  const pt::Gate& gate_;
  Style style_;
  std::vector<Offset> links_;
  Job job_;
  Offset copy_end_ = 0;  // just past the last instruction of the program's own
  // The matched call that is being written, and its short jumps.
  Offset return_match_ = 0;
  Offset stack_full_ = 0;
  Instruction call_;
  unsigned call_state_ = 0;
  bool r11_lent_ = false;  // it holds the program's value
  bool r11_written_ = false;
};

}  // namespace hwtrace::capture::soft
