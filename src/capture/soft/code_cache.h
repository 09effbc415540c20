#pragma once

#include <tsl/robin_map.h>

#include <bitset>
#include <deque>
#include <map>

#include "capture/ptrace/code_mirror.h"
#include "capture/soft/translator.h"

namespace hwtrace::capture::soft {

// The translations of one address space, and the links between them. Threads may be running in it
// during any call but reset(). The caller serialises the calls, with those of the CodeMirror.
class CodeCache {
 public:
  CodeCache(SharedView memory, CodeMirror& code, Style style);

  const Emitter& emitter() const { return emitter_; }
  CriticalSections& sections() { return sections_; }
  // If so, nothing more is translated before a reset().
  bool full() const { return emitter_.full(); }
  void reset();

  // How many fragments that may run next are translated with each that is asked for.
  void set_lookahead(unsigned fragments) { lookahead_ = fragments; }

  // Where the translation of `pc` starts. There is none if no known instruction is there.
  std::optional<Offset> fragment(Address pc, Mode mode);
  // The same for the target of a link Site, which is not used again.
  std::optional<Offset> follow_link(Offset site);
  // Makes the indirect branches of `mode` find `pc`. False if they cannot.
  bool make_reachable(Address pc, Mode mode);
  void prepare_table(Mode mode);

  // This code has failed its check.
  void recheck(Address pc, std::size_t size);
  void invalidate(Address start, Address end);

 private:
  static constexpr std::size_t longest_fragment = 512;  // in bytes of the program's code

  using Key = std::pair<Address, Mode>;

  // An address that is translated, or that some branch leads to.
  struct Target {
    Address pc = 0;
    Entrances entrances;      // 0 if there is no fragment
    Offset return_match = 0;  // as Entry::match, if a call in the cache returns straight into it
    std::uint16_t size = 0;
    std::uint16_t invalidations = 0;
    std::vector<Offset> links;  // their Sites
    Entry entry;                // 0 if there is none
    bool entry_lasts = false;   // it holds for any code at this address
  };
  struct Source {
    std::array<std::uint8_t, longest_fragment> buffer;
    CodeMirror::Code code;
    std::vector<Instruction> instructions;
  };
  struct Successor {
    Key key;
    bool by_return = false;
  };

  const Target* demand(Key key, bool with_entry);
  const Target* translate(Key key, bool with_entry, bool guessed);
  std::vector<Target*> add_fragments(Key key, Source& first);
  Target& target_at(Key key);
  bool has_fragment(Key key) const;
  bool read_fragment(Key key, Source& source, bool guessed);
  std::vector<Instruction> read_instructions(Key key, const CodeMirror::Code& code, bool brief);
  void add_entry(Key key, Target& target, const CodeMirror::Code& code, bool falls_through);
  void connect_new_links();
  void drop_fragments(Address start, Address end);
  void drop(Target& target);
  void point(Offset site, const Target& target);

  Emitter emitter_;
  CodeMirror& code_;
  Translator translator_;
  CriticalSections sections_;
  std::deque<Target> targets_;
  tsl::robin_map<std::uint64_t, Target*> by_key_;
  std::map<Address, std::vector<Target*>> by_page_;
  std::deque<Successor> successors_;
  unsigned lookahead_ = 0;
  std::bitset<3> tables_ready_;
};

}  // namespace hwtrace::capture::soft
