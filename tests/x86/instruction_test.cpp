#include "x86/instruction.h"

#include <gtest/gtest.h>

#include <random>

#include "base/bytes.h"
#include "support/workspace.h"
#include "x86/instruction_memo.h"

namespace hwtrace::x86 {
namespace {

// The assembler is the oracle for the bytes, and so for the size.
std::string assemble(const std::string& source) {
  const test::Workspace workspace;
  workspace.write("a.s", ".intel_syntax noprefix\n" + source + "\n");
  return workspace.output_of("as a.s -o a.o && objcopy -O binary -j .text a.o a.bin && cat a.bin");
}

TEST(Instruction, HasTheKindThatTheManualGivesIt) {
  using enum BranchKind;
  const std::vector<std::pair<std::string, BranchKind>> cases = {
      {"jne .+300", conditional},
      {"loop .", conditional},
      {"jrcxz .", conditional},
      {"jmp .", jump},
      {"jmp rax", indirect_jump},
      {"notrack jmp [rip+8]", indirect_jump},
      {"call .", call},
      {"call [rax+8]", indirect_call},
      {"ret", ret},
      {"ret 8", ret},
      {"rep ret", ret},
      {"bnd ret", ret},
      {"syscall", syscall},
      {"sysenter", syscall},
      {"int 0x80", syscall},
      {"int3", syscall},
      {"call fword ptr [rax]", far_call},
      {"vmcall", far_call},
      {"jmp fword ptr [rax]", far_jump},
      {"retfq", far_return},
      {"iretq", far_return},
      {"sysretq", far_return},
      {"uiret", far_return},
      {"vmlaunch", vm_entry},
      {"vmresume", vm_entry},
      {"xbegin .", none},
      {"lea rax, [rip+1]", none},
      {"vpaddd zmm1, zmm2, zmm3", none},
      {"ud2", none}};
  std::string source;
  for (const auto& [text, kind] : cases) source += text + "\n";
  const std::string code = assemble(source);
  Bytes rest = text_bytes(code);
  for (const auto& [text, kind] : cases) {
    const Instruction instruction = decode(rest, 0x1000, Isa::x86_64);
    ASSERT_EQ(instruction.status, DecodeStatus::ok) << text;
    EXPECT_EQ(instruction.kind, kind) << text;
    rest = rest.subspan(instruction.size);
  }
  EXPECT_TRUE(rest.empty());
}

TEST(Instruction, TargetsWrapAsTheModeDoes) {
  EXPECT_EQ(decode(text_bytes(assemble("jne .-300")), 0x7f0000001000, Isa::x86_64).target,
            0x7f0000001000 - 300);
  EXPECT_EQ(decode(text_bytes(assemble(".code32\njmp .+0x20")), 0xfffffff0, Isa::x86_32).target,
            0x10);
  EXPECT_EQ(decode(text_bytes(assemble(".code16\ncall .+0x3000")), 0xfe000, Isa::x86_16).target,
            0xf1000);
}

TEST(Instruction, MarksWhatPacketsBindTo) {
  const auto first = [](const char* text) {
    return decode(text_bytes(assemble(text)), 0, Isa::x86_64);
  };
  EXPECT_TRUE(first("mov cr3, rax").writes_cr3);
  EXPECT_FALSE(first("mov rax, cr3").writes_cr3);
  EXPECT_TRUE(first("ptwrite rax").is_ptwrite);
  EXPECT_TRUE(first("rep movsb").repeats);
  EXPECT_FALSE(first("pause").repeats);
}

TEST(Instruction, TellsCutBytesFromUnknownOnes) {
  EXPECT_EQ(decode(text_bytes("\xe8\x01"), 0, Isa::x86_64).status, DecodeStatus::cut_short);
  EXPECT_EQ(decode(text_bytes("\x06\x90"), 0, Isa::x86_64).status, DecodeStatus::unknown_opcode);
  EXPECT_EQ(disassemble(text_bytes("\xf3\x0f\x01\xca"), 0, Isa::x86_64), "eretu");
  EXPECT_EQ(disassemble(text_bytes("\xeb\xfe"), 0x40abc, Isa::x86_64), "jmp 0x40abc");
}

auto facts_of(const Instruction& it) {
  return std::tuple(it.status, it.size, it.kind, it.target, it.writes_cr3, it.is_ptwrite);
}

TEST(InstructionMemo, TakesNoOpcodeOrModRmForOneThatDiffers) {
  for (const Isa isa : {Isa::x86_64, Isa::x86_32}) {
    for (const std::string_view prefix : {"", "\x0f", "\x41", "\x4c", "\x4b\x0f"}) {
      for (const unsigned order : {0x0000, 0xffff}) {
        InstructionMemo memo(isa);
        std::array<std::uint8_t, max_instruction_size> code{};
        code.fill(order == 0 ? 0x25 : 0x24);
        std::ranges::copy(prefix, code.begin());
        for (unsigned pair = 0; pair <= 0xffff; ++pair) {
          code[prefix.size()] = (pair ^ order) >> 8;
          code[prefix.size() + 1] = pair ^ order;
          ASSERT_EQ(facts_of(memo.decode(code, 0x1000)), facts_of(decode(code, 0x1000, isa)))
              << disassemble(code, 0x1000, isa);
        }
      }
    }
  }
}

TEST(InstructionMemo, NeverDiffersFromDecoding) {
  std::mt19937_64 random(1);
  const std::array<std::uint8_t, 20> common = {0x0f, 0x48, 0x66, 0x67, 0xf3, 0x8b, 0xc7,
                                               0xf7, 0xff, 0x04, 0x44, 0x25, 0xe8, 0x84,
                                               0x22, 0xd8, 0x4d, 0x8d, 0x63, 0x39};
  for (const Isa isa : {Isa::x86_64, Isa::x86_32, Isa::x86_16}) {
    InstructionMemo memo(isa);
    for (int round = 0; round < 100'000; ++round) {
      std::array<std::uint8_t, max_instruction_size> code{};
      for (std::uint8_t& byte : code)
        byte = random() % 2 == 0 ? common[random() % common.size()] : random();
      const Address address = random() >> 32;
      ASSERT_EQ(facts_of(memo.decode(code, address)), facts_of(decode(code, address, isa)))
          << disassemble(code, address, isa);
    }
  }
}

}  // namespace
}  // namespace hwtrace::x86
