#include "capture/soft/translator.h"

#include <linux/rseq.h>

#include <algorithm>
#include <tuple>

namespace hwtrace::capture::soft {
namespace {

constexpr unsigned r11_number = 11;

// CRC-32C as the instruction computes it; the loop is only for the translator's own use.
std::uint32_t extend_checksum(std::uint32_t crc, Bytes bytes) {
  for (const std::uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (0x82f63b78 & -(crc & 1));
  }
  return crc;
}

// A register that the instruction does not use, and that its prefix would select as a base.
unsigned scratch_for(const Instruction& instruction) {
  const std::array<unsigned, 5> low = {7, 6, 2, 3, 5};
  const std::array<unsigned, 5> high = {15, 14, 10, 9, 13};
  return *std::ranges::find_if(instruction.extends_base ? high : low,
                               [&](unsigned number) { return !instruction.uses(number); });
}

}  // namespace

unsigned Translator::resting() const {
  return r11_lent_ ? SOFT_R11_LIVE | SOFT_BITS_IN_CONTEXT : SOFT_BITS_IN_R11;
}

void Translator::lend_r11(Address pc, unsigned flags) {
  if (r11_lent_) return;
  rest_at(pc, flags);
  out_.save(Register::r11, SOFT_BITS);
  out_.load(Register::r11, SOFT_R11);
  r11_lent_ = true;
}

void Translator::reclaim_r11(Address pc, unsigned flags) {
  if (!r11_lent_) return;
  rest_at(pc, flags);
  if (std::exchange(r11_written_, false)) out_.save(Register::r11, SOFT_R11);
  out_.load(Register::r11, SOFT_BITS);
  r11_lent_ = false;
}

Entrances Translator::translate(const Job& job) {
  job_ = job;
  Entrances entrances{out_.here(), out_.here()};
  if (traced()) {
    rest_at(job.code.front().pc, SOFT_THEN_TAKEN);
    out_.bytes({0x4f, 0x8d, 0x5c, 0x1b, 0x01});  // lea r11, [r11 + r11 + 1]
    entrances.plain = out_.here();
  }
  const std::size_t flush_before = place_for_flush();
  for (std::size_t i = 0, checked = 0; i < job.code.size(); ++i) {
    if (job.generated && i == checked) checked = check_code(i);
    if (i == flush_before) check_bits(job.code[i].pc, job.code[i].kills_flags);
    translate_instruction(job.code[i]);
  }
  const Instruction& last = job.code.back();
  const bool falls_through = last.kind == BranchKind::none ||
                             (last.kind == BranchKind::conditional && !is_watched(last.next())) ||
                             (last.kind == BranchKind::call && last.target == last.next());
  if (falls_through && !last.must_step) go_to(BranchKind::none, last.next(), last.next());
  return entrances;
}

void Translator::translate_instruction(const Instruction& instruction) {
  if (instruction.kind == BranchKind::none && !instruction.must_step) {
    job_.section&& instruction.touches_memory ? copy_guarded(instruction) : copy(instruction);
    if (instruction.is_slow && traced()) {
      reclaim_r11(instruction.next());
      rest_at(instruction.next());
      const Offset site = detour(instruction.next(), hwtrace_soft_site);
      out_.jump(site + Site::plain_entry);
      come_back(site, instruction.next());
    }
    return;
  }
  const bool is_indirect = instruction.target == no_address && instruction.kind <= BranchKind::ret;
  if (is_indirect && !instruction.must_step) return indirect(instruction);
  reclaim_r11(instruction.pc);
  if (instruction.must_step || instruction.kind == BranchKind::syscall) {
    const std::uint8_t reason = instruction.must_step ? SOFT_REASON_STEP : SOFT_REASON_SYSCALL;
    return go_to_site(out_.add_site({.pc = instruction.pc,
                                     .reason = reason,
                                     .mode = job_.mode,
                                     .length = std::uint16_t(instruction.bytes.size())}));
  }
  if (instruction.kind == BranchKind::conditional) return conditional(instruction);
  if (instruction.kind == BranchKind::call) return direct_call(instruction);
  go_to(instruction.kind, instruction.next(), instruction.target);
}

void Translator::copy(const Instruction& instruction) {
  if (instruction.uses(r11_number)) lend_r11(instruction.pc);
  r11_written_ |= instruction.writes_r11;
  rest_at(instruction.pc, SOFT_PC_LINEAR);
  copy_end_ = out_.here() + instruction.bytes.size();
  if (instruction.operand == no_address) return out_.bytes(instruction.bytes);

  const Address after = out_.remote(copy_end_);
  const auto distance = static_cast<std::int64_t>(instruction.operand - after);
  if (distance == static_cast<std::int32_t>(distance)) {
    out_.bytes(instruction.bytes.first(instruction.modrm_at + 1));
    out_.value<std::int32_t>(distance);
    out_.bytes(instruction.bytes.subspan(instruction.modrm_at + 5));
  } else if (instruction.loads_address_into) {
    out_.load_constant(Register{*instruction.loads_address_into}, instruction.operand);
  } else if (instruction.operand <= INT32_MAX && !instruction.extends_index &&
             instruction.bytes.size() < 15) {
    copy_absolute(instruction);
  } else {
    copy_with_scratch(instruction);
  }
}

void Translator::copy_absolute(const Instruction& instruction) {
  const std::uint8_t modrm = instruction.bytes[instruction.modrm_at];
  out_.bytes(instruction.bytes.first(instruction.modrm_at));
  out_.bytes({static_cast<std::uint8_t>((modrm & 0x38) | 4), 0x25});
  out_.value<std::uint32_t>(instruction.operand);
  out_.bytes(instruction.bytes.subspan(instruction.modrm_at + 5));
  copy_end_ = out_.here();
}

// Only the ModRM byte and the displacement change, so this suits every encoding.
void Translator::copy_with_scratch(const Instruction& instruction) {
  const unsigned scratch = scratch_for(instruction);
  const auto reg = static_cast<Register>(scratch);
  out_.save(reg, SOFT_SCRATCH);
  out_.mark(resting() | SOFT_SCRATCH_SAVED, instruction.pc, 0, scratch);
  out_.load_constant(reg, instruction.operand);
  out_.bytes(instruction.bytes.first(instruction.modrm_at));
  out_.value<std::uint8_t>(0x80 | (instruction.bytes[instruction.modrm_at] & 0x38) | (scratch & 7));
  out_.value<std::uint32_t>(0);
  out_.bytes(instruction.bytes.subspan(instruction.modrm_at + 5));
  copy_end_ = out_.here();
  out_.mark(resting() | SOFT_SCRATCH_SAVED, instruction.next(), 0, scratch);
  out_.load(reg, SOFT_SCRATCH);
}

// The kernel cannot see that translated code is in a restartable sequence, but it clears rseq_cs
// whenever it preempts a thread. So each access to memory becomes a sequence of its own, whose
// first instruction both announces it and finds out whether there was a preemption before it.
void Translator::copy_guarded(const Instruction& instruction) {
  const Address pc = instruction.pc;
  if (instruction.uses(r11_number)) lend_r11(pc);
  const unsigned scratch = scratch_for(instruction);
  const auto restore = [&] {
    out_.load(Register::rcx, SOFT_RCX);
    out_.load(static_cast<Register>(scratch), SOFT_SCRATCH);
  };
  const auto mark_saved = [&] {
    out_.mark(resting() | SOFT_RCX_SAVED | SOFT_SCRATCH_SAVED, pc, 0, scratch);
  };
  rest_at(pc);
  out_.save(Register::rcx, SOFT_RCX);
  out_.save(static_cast<Register>(scratch), SOFT_SCRATCH);
  mark_saved();
  const Offset past_descriptor = out_.jump();

  while (out_.here() % alignof(rseq_cs) != 0) out_.bytes({0xcc});
  const Offset descriptor = out_.here();
  out_.bytes(std::array<std::uint8_t, sizeof(rseq_cs)>{});
  out_.value(job_.section->signature);
  const Offset abort = out_.here();
  const std::pair r11_state{r11_lent_, r11_written_};
  restore();
  reclaim_r11(pc);
  go_to_site(out_.add_site({.pc = pc, .reason = SOFT_REASON_ABORT, .mode = job_.mode}));
  std::tie(r11_lent_, r11_written_) = r11_state;

  out_.patch(past_descriptor, out_.here());
  mark_saved();
  out_.load(static_cast<Register>(scratch), SOFT_RSEQ);
  out_.load_constant(Register::rcx, out_.remote(descriptor));
  const Offset start = out_.here();
  // xchg [scratch + 0], rcx
  out_.bytes({std::uint8_t(0x48 | scratch >> 3), 0x87, std::uint8_t(0x48 | (scratch & 7)), 0});
  out_.bytes({jrcxz_opcode, std::uint8_t(abort - (out_.here() + 2))});
  restore();
  copy(instruction);
  store(out_.cache().local + descriptor, rseq_cs{.start_ip = out_.remote(start),
                                                 .post_commit_offset = copy_end_ - start,
                                                 .abort_ip = out_.remote(abort)});
}

// Before the first conditional branch, or after a return, and if possible where the flags are about
// to be set anyway and R11 is not in use.
std::size_t Translator::place_for_flush() const {
  const auto branch = std::ranges::find(job_.code, BranchKind::conditional, &Instruction::kind);
  if (!traced() || (branch == job_.code.end() && !job_.after_return)) return job_.code.size();
  const auto block = job_.code.first(branch - job_.code.begin());
  const auto uses_r11 = [](const Instruction& instruction) { return instruction.uses(r11_number); };
  std::size_t place = 0;
  for (std::size_t i = 0; i < block.size(); ++i) {
    if (!block[i].kills_flags) continue;
    if (std::ranges::none_of(block.first(i), uses_r11)) return i;
    place = i;
  }
  return place;
}

void Translator::check_bits(Address pc, bool flags_are_dead) {
  reclaim_r11(pc);
  rest_at(pc);
  const Offset site = detour(pc, hwtrace_soft_flush);
  if (flags_are_dead) {
    out_.bytes({0x4c, 0x3b, 0x1d});  // cmp r11, [rip + ...]
    out_.displacement(runtime_offset(hwtrace_soft_full_bits));
    out_.bytes({0x0f, 0x83});  // jae
    out_.displacement(site + Site::plain_entry);
  } else {
    out_.save(Register::rcx, SOFT_RCX);
    rest_at(pc, SOFT_RCX_SAVED);
    out_.bytes({0x4c, 0x89, 0xd9, 0x48, 0x0f, 0xc9});  // mov rcx, r11; bswap rcx
    out_.bytes({0x0f, 0xb7, 0xc9});                    // movzx ecx, cx
    const Offset has_room = out_.short_jump(jrcxz_opcode);
    out_.load(Register::rcx, SOFT_RCX);
    out_.jump(site + Site::plain_entry);
    out_.land(has_room);
    out_.load(Register::rcx, SOFT_RCX);
  }
  come_back(site, pc);
}

Offset Translator::detour(Address pc, const std::uint8_t* routine) {
  return out_.add_site({.pc = pc, .mode = job_.mode}, routine);
}

// After a time stamp, generated code must pass its check again.
void Translator::come_back(Offset site, Address pc) {
  if (job_.generated) return link(site + SOFT_SITE_RESUME, pc, job_.mode, false);
  out_.patch(site + SOFT_SITE_RESUME, out_.here());
}

// Checks the code from instruction `first` up to one that could change it, and returns where that
// ends. CRC32 changes no flag, and starting it from SOFT_SEED makes it fail when there is new code.
std::size_t Translator::check_code(std::size_t first) {
  std::size_t end = first + 1;
  while (end < job_.code.size() && !(job_.can_change && job_.code[end - 1].stores)) ++end;
  const Address pc = job_.code[first].pc;
  const Bytes code(job_.code[first].bytes.data(), job_.code[end - 1].next() - pc);

  reclaim_r11(pc);
  rest_at(pc);
  out_.save(Register::rcx, SOFT_RCX);
  rest_at(pc, SOFT_RCX_SAVED);
  out_.with_field({0x8b}, 1, SOFT_SEED);  // mov ecx
  if (job_.can_change) {
    out_.save(Register::r11, SOFT_BITS);
    out_.mark(SOFT_BITS_IN_CONTEXT | SOFT_RCX_SAVED, pc);
    out_.load_constant(Register::r11, pc);
    const std::size_t step = code.size() >= 8 ? 8 : code.size() >= 4 ? 4 : 1;
    std::uint32_t expected = 0;
    for (std::size_t done = 0; done < code.size(); done += step) {
      const std::size_t at = std::min(done, code.size() - step);
      expected = extend_checksum(expected, code.subspan(at, step));
      // crc32 ecx, [r11 + at]
      out_.bytes({0xf2, std::uint8_t(step == 8 ? 0x49 : 0x41), 0x0f, 0x38,
                  std::uint8_t(step == 1 ? 0xf0 : 0xf1), std::uint8_t(at < 128 ? 0x4b : 0x8b)});
      at < 128 ? out_.value<std::uint8_t>(at) : out_.value<std::uint32_t>(at);
    }
    out_.bytes({0x8d, 0x89});  // lea ecx, [rcx - expected]
    out_.value(-expected);
    out_.load(Register::r11, SOFT_BITS);
  }
  const Offset unchanged = out_.short_jump(jrcxz_opcode);
  out_.load(Register::rcx, SOFT_RCX);
  out_.jump(Site::plain_entry + out_.add_site({.pc = pc,
                                               .reason = SOFT_REASON_STALE,
                                               .mode = job_.mode,
                                               .length = std::uint16_t(code.size())}));
  out_.land(unchanged);
  out_.load(Register::rcx, SOFT_RCX);
  return end;
}

}  // namespace hwtrace::capture::soft
