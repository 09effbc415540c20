#include "capture/soft/instruction.h"

#include <Zydis/Zydis.h>

#include <array>

#include "x86/instruction.h"

namespace hwtrace::capture::soft {
namespace {

const ZydisDecoder& long_mode_decoder() {
  static const ZydisDecoder decoder = [] {
    ZydisDecoder made;
    ZydisDecoderInit(&made, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return made;
  }();
  return decoder;
}

// The number of the general register that `reg` is a part of.
std::optional<unsigned> general_register(ZydisRegister reg) {
  const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
  if (whole < ZYDIS_REGISTER_RAX || whole > ZYDIS_REGISTER_R15) return std::nullopt;
  return whole - ZYDIS_REGISTER_RAX;
}

void classify(const ZydisDecodedInstruction& decoded, Instruction& instruction) {
  switch (decoded.mnemonic) {
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_NEG:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_XOR:
      instruction.kills_flags =
          !(decoded.attributes & ZYDIS_ATTRIB_HAS_MODRM) || decoded.raw.modrm.mod == 3;
      break;
    case ZYDIS_MNEMONIC_CPUID:
    case ZYDIS_MNEMONIC_PAUSE:
    case ZYDIS_MNEMONIC_RDRAND:
    case ZYDIS_MNEMONIC_RDSEED:
    case ZYDIS_MNEMONIC_RDTSC:
    case ZYDIS_MNEMONIC_RDTSCP:
    case ZYDIS_MNEMONIC_TPAUSE:
    case ZYDIS_MNEMONIC_UMWAIT:
      instruction.is_slow = true;
      break;
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
      instruction.never_ends = true;
      break;
    case ZYDIS_MNEMONIC_LGS:
    case ZYDIS_MNEMONIC_RDGSBASE:
    case ZYDIS_MNEMONIC_WRGSBASE:
    case ZYDIS_MNEMONIC_XBEGIN:
      instruction.must_step = true;
      break;
    case ZYDIS_MNEMONIC_MOV:
      instruction.must_step = decoded.opcode == 0x8e;  // to a segment register
      instruction.constant = decoded.raw.imm[0].value.u;
      break;
    case ZYDIS_MNEMONIC_POP:  // to GS
      instruction.must_step = decoded.opcode == 0xa9;
      break;
    default:
      break;
  }
  constexpr auto repeated = ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE;
  instruction.is_slow |= (decoded.attributes & repeated) != 0;
  instruction.must_step |= (decoded.attributes & ZYDIS_ATTRIB_HAS_SEGMENT_GS) != 0;
}

void read_branch(const ZydisDecodedInstruction& decoded, Instruction& instruction) {
  const x86::Instruction branch = x86::decode(instruction.bytes, instruction.pc, Isa::x86_64);
  instruction.kind = branch.kind;
  instruction.target = branch.target;
  if (branch.kind == BranchKind::none) return;
  if (branch.kind == BranchKind::ret) instruction.popped = decoded.raw.imm[0].value.u;
  const bool near = branch.kind <= BranchKind::ret;
  // Intel and AMD disagree on branches of 16 bits.
  const bool narrow = (decoded.attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE) && !decoded.raw.rex.W;
  instruction.must_step |= near ? narrow : decoded.mnemonic != ZYDIS_MNEMONIC_SYSCALL;
}

void read_extensions(const ZydisDecodedInstruction& decoded, Instruction& instruction) {
  const auto set = [&](bool base, bool index) {
    instruction.extends_base = base;
    instruction.extends_index = index;
  };
  switch (decoded.encoding) {
    case ZYDIS_INSTRUCTION_ENCODING_VEX:
      return set(!decoded.raw.vex.B, !decoded.raw.vex.X);
    case ZYDIS_INSTRUCTION_ENCODING_EVEX:
      return set(!decoded.raw.evex.B, !decoded.raw.evex.X);
    case ZYDIS_INSTRUCTION_ENCODING_XOP:
      return set(!decoded.raw.xop.B, !decoded.raw.xop.X);
    default:
      return set(decoded.raw.rex.B, decoded.raw.rex.X);
  }
}

void read_operand(const ZydisDecodedOperand& operand, Instruction& instruction) {
  const auto use = [&](ZydisRegister reg) {
    const auto number = general_register(reg);
    if (number) instruction.registers |= 1 << *number;
    return number;
  };
  const bool written = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
  if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) {
    instruction.writes_r11 |= use(operand.reg.value) == 11U && written;
  } else if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
    use(operand.mem.base);
    use(operand.mem.index);
    instruction.touches_memory |= operand.mem.type != ZYDIS_MEMOP_TYPE_AGEN;
    instruction.stores |= written && operand.mem.base != ZYDIS_REGISTER_RSP;
  }
}

bool may_branch(const ZydisDecodedInstruction& decoded) {
  switch (decoded.meta.category) {
    case ZYDIS_CATEGORY_CALL:
    case ZYDIS_CATEGORY_COND_BR:
    case ZYDIS_CATEGORY_INTERRUPT:
    case ZYDIS_CATEGORY_RET:
    case ZYDIS_CATEGORY_SYSCALL:
    case ZYDIS_CATEGORY_SYSRET:
    case ZYDIS_CATEGORY_UINTR:
    case ZYDIS_CATEGORY_UNCOND_BR:
    case ZYDIS_CATEGORY_VTX:
      return true;
    default:
      return false;
  }
}

}  // namespace

std::optional<Instruction> decode(Bytes code, Address pc, bool thorough) {
  ZydisDecoderContext context;
  ZydisDecodedInstruction decoded;
  if (code.empty() || !ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
                          &long_mode_decoder(), &context, code.data(), code.size(), &decoded))) {
    return std::nullopt;
  }
  Instruction instruction{
      .pc = pc,
      .bytes = code.first(decoded.length),
      .opcode = decoded.opcode,
      .modrm_at = decoded.raw.modrm.offset,
      .uses_fs = (decoded.attributes & ZYDIS_ATTRIB_HAS_SEGMENT_FS) != 0,
      .short_addresses = (decoded.attributes & ZYDIS_ATTRIB_HAS_ADDRESSSIZE) != 0};
  classify(decoded, instruction);
  read_extensions(decoded, instruction);
  if (may_branch(decoded)) read_branch(decoded, instruction);

  const auto& modrm = decoded.raw.modrm;
  const bool relative = (decoded.attributes & ZYDIS_ATTRIB_HAS_MODRM) && modrm.mod == 0 &&
                        modrm.rm == 5 && decoded.raw.disp.size == 32;
  if (relative) {
    instruction.operand = instruction.next() + decoded.raw.disp.value;
    instruction.must_step |= instruction.short_addresses;
    if (decoded.mnemonic == ZYDIS_MNEMONIC_LEA && decoded.raw.rex.W) {
      instruction.loads_address_into = decoded.raw.rex.R << 3 | modrm.reg;
      instruction.constant = instruction.operand;
    }
  }

  const bool extended = decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY ||
                        decoded.raw.rex.R || decoded.raw.rex.X || decoded.raw.rex.B;
  const bool indirect = instruction.kind == BranchKind::indirect_jump ||
                        instruction.kind == BranchKind::indirect_call;
  if (thorough || extended || relative || indirect) {
    std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
    ZydisDecoderDecodeOperands(&long_mode_decoder(), &context, &decoded, operands.data(),
                               decoded.operand_count);
    for (unsigned i = 0; i < decoded.operand_count; ++i) read_operand(operands[i], instruction);
  }
  return instruction;
}

}  // namespace hwtrace::capture::soft
