#include <algorithm>
#include <bit>

#include "capture/soft/translator.h"

// Each sequence that writes a record does so past the cursor, and then commits it with one store.
// Up to that store an interruption takes the branch back, and from there on it completes it.
namespace hwtrace::capture::soft {
namespace {

constexpr unsigned dispatching = SOFT_PC_IN_CONTEXT | SOFT_RCX_SAVED;
constexpr unsigned returned = dispatching | SOFT_BITS_IN_R11 | SOFT_RETURNED;

bool is_call(BranchKind kind) {
  return kind == BranchKind::call || kind == BranchKind::indirect_call;
}

std::uint32_t record_kind_of(BranchKind kind) {
  if (kind == BranchKind::ret) return SOFT_RECORD_RETURN;
  if (kind == BranchKind::indirect_jump) return SOFT_RECORD_JUMP;
  return kind == BranchKind::call ? SOFT_RECORD_DIRECT_CALL : SOFT_RECORD_INDIRECT_CALL;
}

// What a branch has added to RSP.
std::int32_t stack_change(const Instruction& branch) {
  return branch.kind == BranchKind::ret ? 8 + branch.popped : is_call(branch.kind) ? -8 : 0;
}

}  // namespace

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
  if (!matches_returns()) return style_.selective ? indirect(call) : recorded_call(call);
  rest_at(call.pc);
  out_.save(Register::rcx, SOFT_RCX);
  matched_call(call, resting() | SOFT_RCX_SAVED);
  out_.load(Register::rcx, SOFT_RCX);
  go_to(call.kind, call.next(), call.target);
  end_matched_call();
}

void Translator::prefetch_ring() {
  out_.bytes({0x0f, 0x0d, 0x89});  // prefetchw [rcx + ...]
  out_.value<std::uint32_t>(SOFT_PREFETCH);
}

void Translator::recorded_call(const Instruction& call) {
  rest_at(call.pc);
  out_.save(Register::rcx, SOFT_RCX);
  rest_at(call.pc, SOFT_RCX_SAVED);
  out_.load(Register::rcx, SOFT_CURSOR);
  out_.bytes({0x4c, 0x89, 0x19});  // mov [rcx], r11
  out_.mark(SOFT_BITS_AT_CURSOR | SOFT_RCX_SAVED, call.pc);
  prefetch_ring();
  out_.load_constant(Register::r11, call.next());
  out_.bytes({0x41, 0x53});  // push r11
  out_.mark(SOFT_BITS_AT_CURSOR | SOFT_RCX_SAVED, call.pc, 8);
  out_.bytes({0x4c, 0x89, 0x59, 0x08});              // mov [rcx + 8], r11
  out_.bytes({0xc6, 0x41, 0x0f, SOFT_RECORD_CALL});  // mov byte [rcx + 15]
  out_.bytes({0x48, 0x8d, 0x49, 0x10});              // lea rcx, [rcx + 16]
  out_.save(Register::rcx, SOFT_CURSOR);

  out_.mark(SOFT_RCX_SAVED, call.target);
  out_.load(Register::r11, SOFT_LIMIT);
  out_.bytes({0x4a, 0x8d, 0x0c, 0x19});  // lea rcx, [rcx + r11]
  out_.load_constant(Register::r11, 1);
  const Offset stamp_due = out_.short_jump(jrcxz_opcode);
  out_.load(Register::rcx, SOFT_RCX);
  const Offset site = detour(call.target, hwtrace_soft_site);
  out_.patch(site + SOFT_SITE_RESUME, out_.here());
  link(out_.jump(), call.target, job_.mode, false);
  out_.land(stamp_due);
  out_.load(Register::rcx, SOFT_RCX);
  out_.jump(site + Site::plain_entry);
}

// A real CALL and a real RET let the CPU predict the return. The address that this CALL pushes
// moves to SOFT_RETURNS, and the program's takes its place. RCX is free; `state` takes the call
// back.
void Translator::matched_call(const Instruction& call, unsigned state) {
  out_.mark(state, call.pc);
  out_.bytes({0xe8});
  const Offset callee = out_.displacement(0);
  compare_return_address(call.next());

  out_.patch(callee, out_.here());
  out_.mark(state, call.pc, 8);
  out_.with_field({0x0f, 0xb6}, 1, SOFT_RETURNS_TOP);  // movzx ecx, byte
  stack_full_ = out_.short_jump(jrcxz_opcode);
  out_.bytes({0x65, 0x8f, 0x04, 0xcd});  // pop gs:[rcx * 8 + ...]
  out_.value<std::uint32_t>(SOFT_RETURNS - 8);
  out_.mark(state, call.pc);
  out_.bytes({0x8d, 0x49, 0xff});                // lea ecx, [rcx - 1]
  out_.with_field({0x89}, 1, SOFT_RETURNS_TOP);  // mov ..., ecx
  out_.load_constant(Register::rcx, call.next());
  out_.bytes({0x51});  // push rcx
  out_.mark(state, call.pc, 8);
  call_state_ = state;
  call_ = call;
}

// With RCX alone: takes off the low half, then swaps the high half down and takes that off.
void Translator::compare_return_address(Address expected) {
  const auto add = [&](std::int64_t amount) {
    out_.bytes({0x48, 0x8d, 0x89});  // lea rcx, [rcx + ...]
    out_.value<std::int32_t>(amount);
  };
  out_.mark(returned, 0);
  out_.load(Register::rcx, SOFT_PC);
  out_.bytes({0x48, 0x89, 0x4c, 0x24, 0xf8});  // mov [rsp - 8], rcx
  const auto low = static_cast<std::int32_t>(-expected);
  add(low);
  if (std::int64_t high = std::byteswap(expected + low); high != 0) {
    out_.bytes({0x48, 0x0f, 0xc9});  // bswap rcx
    for (std::int64_t part = 0; high != 0; high -= part) {
      part = std::min(high, std::int64_t{1} << 31);
      add(-part);
    }
  }
  return_match_ = out_.short_jump(jrcxz_opcode);
  out_.bytes({0xe9});
  out_.displacement(runtime_offset(hwtrace_soft_unmatched));
}

// A decoder remembers no more calls than SOFT_RETURNS holds, so when that is full it starts anew.
void Translator::end_matched_call() {
  out_.land(stack_full_);
  out_.mark(call_state_, call_.pc, 8);
  out_.load_constant(Register::rcx, SOFT_RETURNS_DEPTH);
  out_.bytes({short_jump_opcode, std::uint8_t(stack_full_ + 1 - (out_.here() + 2))});
}

Offset Translator::return_into_next() {
  out_.land(return_match_);
  rest_at(call_.next(), SOFT_RCX_SAVED | (traced() ? SOFT_THEN_TAKEN : 0));
  out_.load(Register::rcx, SOFT_RCX);
  return std::exchange(return_match_, 0);
}

void Translator::return_by_link() {
  return_into_next();
  job_ = {.mode = job_.mode};
  if (traced()) {
    out_.bytes({0x4f, 0x8d, 0x5c, 0x1b, 0x01});  // lea r11, [r11 + r11 + 1]
    check_bits(call_.next(), false);
  }
  go_to(BranchKind::none, call_.next(), call_.next());
}

// Returns to the newest open call, whose code finds out whether that was right.
void Translator::matched_return(const Instruction& ret) {
  reclaim_r11(ret.pc);
  rest_at(ret.pc);
  out_.save(Register::rcx, SOFT_RCX);
  out_.with_field({0x8f}, 0, SOFT_PC);  // pop
  out_.mark(returned, 0);
  out_.with_field({0x0f, 0xb6}, 1, SOFT_RETURNS_TOP);  // movzx ecx, byte
  out_.bytes({0x65, 0xff, 0x34, 0xcd});                // push gs:[rcx * 8 + ...]
  out_.value<std::uint32_t>(SOFT_RETURNS);
  out_.mark(returned, 0, 8);
  out_.bytes({0x8d, 0x89});  // lea ecx, [rcx + ...], which also makes SOFT_SOURCE
  out_.value(out_.add_origin(ret.pc, -8) << 8 | 1);
  out_.with_field({0x89}, 1, SOFT_RETURNS_TOP);
  out_.bytes({0xc3});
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

// Puts the target in R11 and SOFT_PC, the outcomes past the cursor, and the cursor in RCX. Returns
// the state that takes the branch back.
unsigned Translator::fetch_target(const Instruction& branch) {
  const bool uses_r11 = branch.uses(unsigned(Register::r11));
  const bool needs_ours = uses_r11 || branch.uses(unsigned(Register::rcx));
  uses_r11 ? lend_r11(branch.pc) : reclaim_r11(branch.pc);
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
    prefetch_ring();
  }
  const unsigned undone = SOFT_RCX_SAVED | (traced() ? SOFT_BITS_AT_CURSOR : 0);
  out_.mark(undone, branch.pc);
  if (needs_ours) {
    out_.load(Register::r11, SOFT_PC);
    return undone;
  }
  if (branch.kind == BranchKind::ret) {
    out_.bytes({0x4c, 0x8b, 0x1c, 0x24});  // mov r11, [rsp]
    out_.bytes({0x48, 0x8d, 0xa4, 0x24});  // lea rsp, [rsp + ...]
    out_.value(stack_change(branch));
    out_.mark(undone, branch.pc, -stack_change(branch));
  } else {
    load_target(branch, Register::r11);
  }
  out_.save(Register::r11, SOFT_PC);
  return undone;
}

void Translator::indirect(const Instruction& branch) {
  const bool returns = branch.kind == BranchKind::ret;
  if (returns && matches_returns() && branch.popped == 0) return matched_return(branch);
  const unsigned undone = fetch_target(branch);
  const std::uint32_t origin = out_.add_origin(branch.pc, -stack_change(branch));
  if (returns && matches_returns()) {
    out_.with_field({0xc6}, 0, SOFT_RETURNS_TOP);  // mov byte
    out_.bytes({SOFT_RETURNS_DEPTH});
  }
  const bool links = is_call(branch.kind) && !matches_returns();
  if (traced()) write_record(branch, origin, links, undone);
  const bool matched = is_call(branch.kind) && matches_returns();
  if (matched) matched_call(branch, undone);
  if (traced()) {
    commit_and_dispatch(links);
  } else {
    out_.with_field({0xc7}, 0, SOFT_SOURCE);  // mov dword
    out_.value(origin);
    out_.mark(dispatching, 0);
    dispatch();
  }
  if (matched) end_matched_call();
}

// Leaves the new cursor in R11. The store of the record's kind puts the branch's origin just past
// the record, at no cost; with it the branch can be taken back if its target is no address at all.
void Translator::write_record(const Instruction& branch, std::uint32_t origin, bool links,
                              unsigned undone) {
  const bool kind_matters = !matches_returns() || !style_.plain || branch.kind == BranchKind::ret;
  const std::uint8_t size = links ? 32 : 16;
  out_.bytes({0x4c, 0x89, 0x59, std::uint8_t(size - 8)});  // mov [rcx + ...], r11
  if (links) {
    out_.load_constant(Register::r11, branch.next());
    out_.bytes({0x41, 0x53});  // push r11
    out_.mark(undone, branch.pc, 8);
    out_.bytes({0x4c, 0x89, 0x59, 0x08});              // mov [rcx + 8], r11
    out_.bytes({0xc6, 0x41, 0x0f, SOFT_RECORD_LINK});  // mov byte [rcx + 15]
    out_.bytes({0x48, 0xc7, 0x41, 0x10, 1, 0, 0, 0});  // mov qword [rcx + 16], 1
  }
  out_.bytes({0xc7, 0x41, std::uint8_t(size - 1)});  // mov dword [rcx + ...]
  out_.value(origin << 8 | (kind_matters ? record_kind_of(branch.kind) : SOFT_RECORD_JUMP));
  out_.bytes({0x4c, 0x8d, 0x59, size});  // lea r11, [rcx + ...]
}

void Translator::commit_and_dispatch(bool two_records) {
  out_.save(Register::r11, SOFT_CURSOR);
  out_.mark(dispatching, 0);
  out_.load(Register::rcx, SOFT_LIMIT);
  out_.bytes({0x4a, 0x8d, 0x0c, 0x19});  // lea rcx, [rcx + r11]
  const Offset at_limit = out_.short_jump(jrcxz_opcode);
  if (two_records) out_.bytes({0x48, 0x8d, 0x49, 0xf0});  // lea rcx, [rcx - 16]
  const Offset past_limit = two_records ? out_.short_jump(jrcxz_opcode) : at_limit;
  dispatch();
  out_.land(at_limit);
  out_.land(past_limit);
  out_.bytes({0xe9});
  out_.displacement(runtime_offset(hwtrace_soft_stamp));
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
  entry.match = out_.short_jump(jrcxz_opcode);
  out_.bytes({0xe9});
  out_.displacement(otherwise);
  out_.land(entry.match);
  out_.load(Register::rcx, SOFT_RCX);
  // The entrance for taken branches makes a 1 of the 0.
  out_.load_constant(Register::r11, falls_through && traced() ? 0 : 1);
  if (falls_through) return entry;
  if (is_watched(pc, mode)) {
    // Where each record is looked at, that of the branch has told of the place already.
    go_to_site(watch_site(BranchKind::none, pc, pc, !traced() || style_.plain));
  } else {
    go_to(BranchKind::none, pc, pc);
  }
  return entry;
}

}  // namespace hwtrace::capture::soft
