#include <algorithm>

#include "capture/soft/translator.h"

namespace hwtrace::capture::soft {

bool Translator::is_trigger(Address pc, Mode mode) const {
  if (mode == Mode::paused) return std::ranges::contains(gate_.starts, pc);
  return std::ranges::contains(gate_.stops, pc) || gate_.in_stop_range(pc);
}

// Timing a function takes all calls and returns, also those outside the filter.
Mode mode_at(const pt::Gate& gate, Address pc, bool running) {
  if (!running) return Mode::paused;
  return gate.slower_than != 0 || gate.in_filter(pc) ? Mode::traced : Mode::outside_filter;
}

bool Translator::is_watched(Address pc, Mode mode) const {
  if (!style_.selective) return false;
  return is_trigger(pc, mode) || mode_at(gate_, pc, mode != Mode::paused) != mode ||
         std::ranges::contains(gate_.snapshots, pc);
}

// The same for a branch out of this fragment.
bool Translator::is_watched(Address to) const {
  const bool crosses_filter = style_.selective && traced() && !job_.code.empty() &&
                              gate_.in_filter(to) != gate_.in_filter(job_.code.front().pc);
  return crosses_filter || is_watched(to, job_.mode);
}

void Translator::link(Offset displacement, Address to, Mode mode, bool taken) {
  const Offset site = out_.add_site({.pc = to,
                                     .resume = static_cast<std::int32_t>(displacement),
                                     .reason = SOFT_REASON_LINK,
                                     .mode = mode,
                                     .taken = taken});
  out_.patch(displacement, site + (taken ? 0 : Site::plain_entry));
  links_.push_back(site);
}

Offset Translator::watch_site(BranchKind kind, Address next, Address to, bool reports) {
  const bool triggers = is_trigger(to, job_.mode);
  const Mode mode = mode_at(gate_, to, job_.mode != Mode::paused);
  const bool timed = style_.matches_returns && gate_.slower_than != 0 &&
                     std::ranges::contains(gate_.snapshots, to);
  const Offset site =
      out_.add_site({.pc = to,
                     .reason = std::uint8_t(triggers ? SOFT_REASON_TRIGGER : SOFT_REASON_STAMP),
                     .mode = mode,
                     .next = next,
                     .kind = traced() ? kind : BranchKind::none,
                     .reports = reports,
                     .watch = std::uint8_t(timed ? SOFT_WATCH_CALL : SOFT_WATCH_PLACE)});
  if (!triggers) link(site + SOFT_SITE_RESUME, to, mode, false);
  return site;
}

void Translator::go_to_site(Offset site) {
  out_.mark(SOFT_PC_MARKED_SITE | SOFT_BITS_IN_R11, site);
  out_.jump(site + Site::plain_entry);
}

void Translator::go_to(BranchKind kind, Address next, Address to) {
  const bool watched = is_watched(to);
  const Offset site = watched ? watch_site(kind, next, to, true) : 0;
  reclaim_r11(watched ? site : to, watched ? SOFT_PC_MARKED_SITE : SOFT_PC_FIXED);
  if (watched) return go_to_site(site);
  rest_at(to);
  link(out_.jump(), to, job_.mode, false);
}

void Translator::conditional(const Instruction& branch) {
  const Address next = branch.next();
  const unsigned not_taken = traced() ? SOFT_THEN_NOT_TAKEN : 0;
  const Offset watch = is_watched(next) ? watch_site(branch.kind, next, next, true) : Offset{0};
  const auto mark_not_taken = [&] {
    watch ? rest_at(watch, SOFT_PC_MARKED_SITE) : rest_at(next, not_taken);
  };
  rest_at(branch.pc);
  if ((branch.opcode & 0xfc) != 0xe0) {
    take_branch(out_.patchable({0x0f, std::uint8_t(0x80 | (branch.opcode & 15))}), branch);
  } else {  // LOOP and JRCXZ reach only 127 bytes
    if (branch.short_addresses) out_.bytes({0x67});
    const Offset taken = out_.short_jump(branch.opcode);
    mark_not_taken();
    const Offset past = out_.short_jump(short_jump_opcode);
    out_.land(taken);
    if (is_watched(branch.target)) {
      go_to(branch.kind, next, branch.target);
    } else {
      rest_at(branch.target, traced() ? SOFT_THEN_TAKEN : 0);
      take_branch(out_.jump(), branch);
    }
    out_.land(past);
  }
  if (watch) return go_to_site(watch);
  mark_not_taken();
  if (traced()) out_.bytes({0x4f, 0x8d, 0x1c, 0x1b});  // lea r11, [r11 + r11]
}

void Translator::take_branch(Offset displacement, const Instruction& branch) {
  if (!is_watched(branch.target)) {
    return link(displacement, branch.target, job_.mode, traced());
  }
  out_.patch(displacement,
             watch_site(branch.kind, branch.next(), branch.target, true) + Site::plain_entry);
}

}  // namespace hwtrace::capture::soft
