#include "x86/instruction.h"

#include <Zydis/Zydis.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/bytes.h"

namespace hwtrace::x86 {
namespace {

ZydisDecoder make_decoder(Isa isa, bool minimal) {
  ZydisDecoder decoder;
  if (isa == Isa::x86_64) {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  } else if (isa == Isa::x86_32) {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
  } else {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);
  }
  ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, minimal);
  return decoder;
}

const ZydisDecoder& minimal_decoder(Isa isa) {
  static const std::array decoders = {make_decoder(Isa::x86_64, true),
                                      make_decoder(Isa::x86_32, true),
                                      make_decoder(Isa::x86_16, true)};
  return decoders.at(static_cast<std::size_t>(isa));
}

ZydisFormatter make_formatter() {
  ZydisFormatter formatter;
  ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
  ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
  ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                            ZYDIS_PADDING_DISABLED);
  return formatter;
}

struct NamedInstruction {
  const char* mnemonic;
  Instruction instruction;
};

// The branches that Zydis 4.0 does not know.
std::optional<NamedInstruction> decode_recent_branch(Bytes code, Isa isa) {
  if (isa != Isa::x86_64 || code.size() < 4) return std::nullopt;
  constexpr Instruction event_return{DecodeStatus::ok, 4, BranchKind::far_return};
  const auto head = load<std::uint32_t>(code.data());
  if (head == 0xca010ff2) return NamedInstruction{"erets", event_return};
  if (head == 0xca010ff3) return NamedInstruction{"eretu", event_return};
  // REX2 with map 0 and W clear, then A1. The trace unit gives its target in a TIP.
  if ((head & 0xff88ff) == 0xa100d5 && code.size() >= 11) {
    return NamedInstruction{"jmpabs", {DecodeStatus::ok, 11, BranchKind::indirect_jump}};
  }
  return std::nullopt;
}

BranchKind branch_kind(const ZydisDecodedInstruction& instruction) {
  const bool relative = instruction.raw.imm[0].is_relative;
  const bool through_far_pointer =
      instruction.opcode == 0xff ? instruction.raw.modrm.reg % 2 == 1 : !relative;
  switch (instruction.mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
      if (through_far_pointer) return BranchKind::far_call;
      return relative ? BranchKind::call : BranchKind::indirect_call;
    case ZYDIS_MNEMONIC_JMP:
      if (through_far_pointer) return BranchKind::far_jump;
      return relative ? BranchKind::jump : BranchKind::indirect_jump;
    case ZYDIS_MNEMONIC_RET:
      return instruction.opcode >= 0xca ? BranchKind::far_return : BranchKind::ret;
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_INT:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
      return BranchKind::syscall;
    case ZYDIS_MNEMONIC_VMCALL:
      return BranchKind::far_call;
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
    case ZYDIS_MNEMONIC_SYSRET:
    case ZYDIS_MNEMONIC_SYSEXIT:
    case ZYDIS_MNEMONIC_UIRET:
    case ZYDIS_MNEMONIC_RSM:
      return BranchKind::far_return;
    case ZYDIS_MNEMONIC_VMLAUNCH:
    case ZYDIS_MNEMONIC_VMRESUME:
    case ZYDIS_MNEMONIC_VMRUN:
      return BranchKind::vm_entry;
    case ZYDIS_MNEMONIC_XBEGIN:  // its operand is where an abort goes, which is an event
      return BranchKind::none;
    default:
      return relative ? BranchKind::conditional : BranchKind::none;
  }
}

bool is_string_opcode(std::uint8_t opcode) {
  return (opcode >= 0x6c && opcode <= 0x6f) || (opcode >= 0xa4 && opcode <= 0xa7) ||
         (opcode >= 0xaa && opcode <= 0xaf);
}

bool has_rep_prefix(const ZydisDecodedInstruction& instruction) {
  return std::any_of(instruction.raw.prefixes,
                     instruction.raw.prefixes + instruction.raw.prefix_count,
                     [](const auto& prefix) { return (prefix.value | 1) == 0xf3; });
}

unsigned deciding_bytes(const ZydisDecodedInstruction& instruction) {
  if (instruction.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY) return instruction.length;
  const auto& raw = instruction.raw;
  // A SIB byte can add a displacement only where ModRM gives none.
  const bool idle_sib = (instruction.attributes & ZYDIS_ATTRIB_HAS_SIB) != 0 && raw.modrm.mod != 0;
  return instruction.length - (raw.disp.size + raw.imm[0].size + raw.imm[1].size) / 8 - idle_sib;
}

}  // namespace

Instruction decode(Bytes code, Address address, Isa isa) {
  if (const auto recent = decode_recent_branch(code, isa)) return recent->instruction;
  ZydisDecodedInstruction decoded;
  const ZyanStatus status = ZydisDecoderDecodeInstruction(&minimal_decoder(isa), nullptr,
                                                          code.data(), code.size(), &decoded);
  if (code.empty() || status == ZYDIS_STATUS_NO_MORE_DATA) return {DecodeStatus::cut_short};
  if (!ZYAN_SUCCESS(status)) return {DecodeStatus::unknown_opcode};

  Instruction instruction{DecodeStatus::ok, decoded.length, branch_kind(decoded)};
  instruction.repeats = decoded.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT &&
                        is_string_opcode(decoded.opcode) && has_rep_prefix(decoded);
  instruction.writes_cr3 = decoded.mnemonic == ZYDIS_MNEMONIC_MOV &&
                           decoded.opcode_map == ZYDIS_OPCODE_MAP_0F && decoded.opcode == 0x22 &&
                           decoded.raw.modrm.reg == 3;
  instruction.is_ptwrite = decoded.mnemonic == ZYDIS_MNEMONIC_PTWRITE;
  instruction.deciding_bytes = deciding_bytes(decoded);
  if (instruction.kind != BranchKind::none && decoded.raw.imm[0].is_relative) {
    instruction.target = address + decoded.length + decoded.raw.imm[0].value.u;
    if (isa != Isa::x86_64) instruction.target &= low_bits(32);
    // The offset wraps within its segment. A trace does not give the segment's base; code that
    // is large enough to wrap, such as firmware, has one that is a multiple of 64 KiB.
    if (isa == Isa::x86_16 && decoded.operand_width == 16) {
      instruction.target = (address & ~low_bits(16)) | (instruction.target & low_bits(16));
    }
  }
  return instruction;
}

std::string disassemble(Bytes code, Address address, Isa isa) {
  if (const auto recent = decode_recent_branch(code, isa)) {
    if (recent->instruction.kind == BranchKind::far_return) return recent->mnemonic;
    return fmt::format("{} {:#x}", recent->mnemonic, load<std::uint64_t>(&code[3]));
  }
  const ZydisDecoder decoder = make_decoder(isa, false);
  ZydisDecodedInstruction decoded;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  if (!ZYAN_SUCCESS(
          ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &decoded, operands.data()))) {
    return "(bad)";
  }
  static const ZydisFormatter formatter = make_formatter();
  std::array<char, 256> text{};
  ZydisFormatterFormatInstruction(&formatter, &decoded, operands.data(),
                                  decoded.operand_count_visible, text.data(), text.size(), address,
                                  nullptr);
  return text.data();
}

}  // namespace hwtrace::x86
