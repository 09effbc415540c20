#include <algorithm>

#include "capture/soft/translator.h"

// Each sequence that writes a record does so past the cursor, and then commits it with one store.
// Up to that store an interruption takes the branch back, and from there on it completes it.
namespace hwtrace::capture::soft {
namespace {

constexpr std::uint8_t jump_if_rcx_zero = 0xe3;
constexpr std::uint8_t short_jump_opcode = 0xeb;
constexpr unsigned dispatching = SOFT_PC_IN_CONTEXT | SOFT_RCX_SAVED;

bool is_among(const std::vector<Address>& places, Address pc) {
  return std::ranges::find(places, pc) != places.end();
}

bool is_call(BranchKind kind) {
  return kind == BranchKind::call || kind == BranchKind::indirect_call;
}

std::uint32_t record_kind_of(BranchKind kind) {
  if (kind == BranchKind::ret) return SOFT_RECORD_RETURN;
  if (kind == BranchKind::indirect_jump) return SOFT_RECORD_JUMP;
  return kind == BranchKind::call ? SOFT_RECORD_DIRECT_CALL : SOFT_RECORD_INDIRECT_CALL;
}

}  // namespace

bool Translator::is_trigger(Address pc, Mode mode) const {
  if (mode == Mode::paused) return is_among(gate_.starts, pc);
  return is_among(gate_.stops, pc) || gate_.in_stop_range(pc);
}

// Timing a function takes all calls and returns, also those outside the filter.
Mode Translator::mode_at(Address pc, Mode mode) const {
  if (mode == Mode::paused) return mode;
  return gate_.slower_than != 0 || gate_.in_filter(pc) ? Mode::traced : Mode::outside_filter;
}

bool Translator::is_watched(Address pc, Mode mode) const {
  if (!selective_) return false;
  return is_trigger(pc, mode) || mode_at(pc, mode) != mode || is_among(gate_.snapshots, pc);
}

// The same for a branch out of this fragment.
bool Translator::is_watched(Address to) const {
  const bool crosses_filter = selective_ && traced() && !job_.code.empty() &&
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
  const Mode mode = mode_at(to, job_.mode);
  const Offset site =
      out_.add_site({.pc = to,
                     .reason = std::uint8_t(triggers ? SOFT_REASON_TRIGGER : SOFT_REASON_STAMP),
                     .mode = mode,
                     .next = next,
                     .kind = traced() ? kind : BranchKind::none,
                     .reports = reports});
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

void Translator::push_return_address(const Instruction& call) {
  rest_at(call.pc);
  out_.bytes({0x68});  // push, which extends the sign
  out_.value<std::uint32_t>(call.next());
  if (call.next() <= INT32_MAX) return;
  out_.mark(resting(), call.pc, 8);
  out_.bytes({0xc7, 0x44, 0x24, 0x04});  // mov dword [rsp + 4]
  out_.value<std::uint32_t>(call.next() >> 32);
}

void Translator::direct_call(const Instruction& call) {
  // A call of the next instruction only reads the address, and a trace unit ignores it.
  if (call.target == call.next()) return push_return_address(call);
  if (!traced()) {
    push_return_address(call);
    return go_to(call.kind, call.next(), call.target);
  }
  if (selective_) return indirect(call);

  rest_at(call.pc);
  out_.save(Register::rcx, SOFT_RCX);
  rest_at(call.pc, SOFT_RCX_SAVED);
  out_.load(Register::rcx, SOFT_CURSOR);
  out_.bytes({0x4c, 0x89, 0x19});  // mov [rcx], r11
  out_.mark(SOFT_BITS_AT_CURSOR | SOFT_RCX_SAVED, call.pc);
  out_.load_constant(Register::r11, call.next());
  out_.bytes({0x41, 0x53});  // push r11
  out_.mark(SOFT_BITS_AT_CURSOR | SOFT_RCX_SAVED, call.pc, 8);
  out_.bytes({0x4c, 0x89, 0x59, 0x08});  // mov [rcx + 8], r11
  out_.bytes({0x48, 0x8d, 0x49, 0x10});  // lea rcx, [rcx + 16]
  out_.save(Register::rcx, SOFT_CURSOR);

  out_.mark(SOFT_RCX_SAVED, call.target);
  out_.load(Register::r11, SOFT_LIMIT);
  out_.bytes({0x4a, 0x8d, 0x0c, 0x19});  // lea rcx, [rcx + r11]
  out_.load_constant(Register::r11, 1);
  const Offset stamp_due = out_.short_jump(jump_if_rcx_zero);
  out_.load(Register::rcx, SOFT_RCX);
  const Offset site = detour(call.target, hwtrace_soft_site);
  out_.patch(site + SOFT_SITE_RESUME, out_.here());
  link(out_.jump(), call.target, job_.mode, false);
  out_.land(stamp_due);
  out_.load(Register::rcx, SOFT_RCX);
  out_.jump(site + Site::plain_entry);
}

// The branch's own operand, in a MOV.
void Translator::load_target(const Instruction& branch, Register to) {
  const auto number = static_cast<unsigned>(to);
  const auto mov = [&](bool index, bool base, unsigned modrm) {
    if (branch.uses_fs) out_.bytes({0x64});
    if (branch.short_addresses) out_.bytes({0x67});
    out_.bytes({std::uint8_t(0x48 | (number >> 3) << 2 | index << 1 | base), 0x8b,
                std::uint8_t((modrm & 0xc7) | (number & 7) << 3)});
  };
  if (branch.kind == BranchKind::call) return out_.load_constant(to, branch.target);
  if (branch.operand != no_address) {
    out_.load_constant(to, branch.operand);
    return mov(false, number >= 8, number);
  }
  mov(branch.extends_index, branch.extends_base, branch.bytes[branch.modrm_at]);
  out_.bytes(branch.bytes.subspan(branch.modrm_at + 1));
}

void Translator::indirect(const Instruction& branch) {
  const bool needs_ours =
      branch.uses(unsigned(Register::rcx)) || branch.uses(unsigned(Register::r11));
  branch.uses(unsigned(Register::r11)) ? lend_r11(branch.pc) : reclaim_r11(branch.pc);
  rest_at(branch.pc);
  out_.save(Register::rcx, SOFT_RCX);
  rest_at(branch.pc, SOFT_RCX_SAVED);
  if (needs_ours) {
    load_target(branch, Register::rcx);
    out_.save(Register::rcx, SOFT_PC);
    reclaim_r11(branch.pc, SOFT_RCX_SAVED);
    rest_at(branch.pc, SOFT_RCX_SAVED);
  }
  if (traced()) {
    out_.load(Register::rcx, SOFT_CURSOR);
    out_.bytes({0x4c, 0x89, 0x19});  // mov [rcx], r11
  }
  const unsigned undone = SOFT_RCX_SAVED | (traced() ? SOFT_BITS_AT_CURSOR : 0);
  std::int32_t stack = 0;
  out_.mark(undone, branch.pc);
  if (branch.kind == BranchKind::ret) {
    out_.bytes({0x41, 0x5b});  // pop r11
    out_.mark(undone, branch.pc, stack = -8);
    if (branch.popped != 0) {
      out_.bytes({0x48, 0x8d, 0xa4, 0x24});  // lea rsp, [rsp + ...]
      out_.value<std::uint32_t>(branch.popped);
      out_.mark(undone, branch.pc, stack -= branch.popped);
    }
  } else if (needs_ours) {
    out_.load(Register::r11, SOFT_PC);
  } else {
    load_target(branch, Register::r11);
  }
  if (!needs_ours) out_.save(Register::r11, SOFT_PC);
  const bool calls = is_call(branch.kind);
  if (traced()) out_.bytes({0x4c, 0x89, 0x59, std::uint8_t(calls ? 24 : 8)});  // mov [rcx + ], r11
  if (calls) {
    out_.load_constant(Register::r11, branch.next());
    out_.bytes({0x41, 0x53});  // push r11
    out_.mark(undone, branch.pc, 8);
  }
  traced() ? record_and_dispatch(branch) : dispatch_untraced();
}

// The store of the record's kind leaves the number of the last Mark just past the record, at no
// cost. With it the branch can be taken back if its target turns out to be no address at all.
void Translator::record_and_dispatch(const Instruction& branch) {
  const bool calls = is_call(branch.kind);
  const std::uint8_t size = calls ? 32 : 16;
  if (calls) {
    out_.bytes({0x4c, 0x89, 0x59, 0x08});              // mov [rcx + 8], r11
    out_.bytes({0xc6, 0x41, 0x0f, SOFT_RECORD_LINK});  // mov byte [rcx + 15]
    out_.bytes({0x48, 0xc7, 0x41, 0x10, 1, 0, 0, 0});  // mov qword [rcx + 16], 1
  }
  out_.bytes({0xc7, 0x41, std::uint8_t(size - 1)});  // mov dword [rcx + ...]
  out_.value(out_.last_mark() << 8 | record_kind_of(branch.kind));
  out_.bytes({0x48, 0x8d, 0x49, size});  // lea rcx, [rcx + ...]
  out_.save(Register::rcx, SOFT_CURSOR);

  out_.mark(dispatching, 0);
  out_.load(Register::r11, SOFT_LIMIT);
  out_.bytes({0x4a, 0x8d, 0x0c, 0x19});  // lea rcx, [rcx + r11]
  const Offset at_limit = out_.short_jump(jump_if_rcx_zero);
  if (calls) out_.bytes({0x48, 0x8d, 0x49, 0xf0});  // lea rcx, [rcx - 16]
  const Offset past_limit = calls ? out_.short_jump(jump_if_rcx_zero) : at_limit;
  dispatch();
  out_.land(at_limit);
  out_.land(past_limit);
  out_.jump(runtime_offset(hwtrace_soft_stamp));
}

void Translator::dispatch_untraced() {
  out_.with_field({0xc7}, 0, SOFT_SOURCE);  // mov dword
  out_.value(out_.last_mark());
  out_.mark(dispatching, 0);
  dispatch();
}

void Translator::dispatch() {
  out_.with_field({0x0f, 0xb7}, 1, SOFT_PC);  // movzx ecx, word
  out_.bytes({0x4c, 0x8d, 0x1d});             // lea r11, [rip + ...]
  out_.displacement(Emitter::table_offset(job_.mode));
  out_.bytes({0x41, 0xff, 0x24, 0xcb});  // jmp [r11 + rcx * 8]
}

Entry Translator::add_entry(Address pc, Mode mode, Offset otherwise, bool wants_stamp,
                            bool falls_through) {
  job_ = {.mode = mode};
  Entry entry{.start = out_.here()};
  out_.mark(dispatching, 0);
  out_.load(Register::rcx, SOFT_PC);
  out_.load_constant(Register::r11, -pc);
  out_.bytes({0x4a, 0x8d, 0x0c, 0x19});  // lea rcx, [rcx + r11]
  if (wants_stamp) {
    out_.with_field({0x44, 0x8b}, 3, SOFT_SEED);  // mov r11d
    out_.bytes({0x4a, 0x8d, 0x0c, 0x19});
  }
  entry.match = out_.short_jump(jump_if_rcx_zero);
  out_.bytes({0xe9});
  out_.displacement(otherwise);
  out_.land(entry.match);
  out_.load(Register::rcx, SOFT_RCX);
  // The entrance for taken branches makes a 1 of the 0.
  out_.load_constant(Register::r11, falls_through && traced() ? 0 : 1);
  if (falls_through) return entry;
  if (is_watched(pc, mode)) {
    // In traced code the branch has its record already.
    go_to_site(watch_site(BranchKind::none, pc, pc, !traced()));
  } else {
    go_to(BranchKind::none, pc, pc);
  }
  return entry;
}

}  // namespace hwtrace::capture::soft
