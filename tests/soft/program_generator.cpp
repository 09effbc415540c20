#include "soft/program_generator.h"

#include <fmt/core.h>

#include <array>
#include <random>

namespace hwtrace::test {
namespace {

constexpr unsigned function_count = 8;

// The handler of a fault hashes the context, and goes on at the address in `resume`.
constexpr const char* frame = R"(
.intel_syntax noprefix
.macro SYSTEM number, first, second, third
  mov eax, \number
  mov rdi, \first
  lea rsi, [rip + \second]
  mov edx, \third
  mov r10d, 8
  syscall
.endm
.macro MIX from, words
  lea rsi, [\from]
  mov ecx, \words
  call mix
.endm
.macro ACTION signal, handler
  lea rax, [rip + \handler]
  mov [rip + action], rax
  SYSTEM 13, \signal, action, 0
.endm
.data
action: .quad 0, 0x0c000004, 0, -1
stack_description: .quad 0, 0, 65536
timer: .quad 0, 0, 0, 0
hash: .quad 1
resume: .quad 0
slot: .quad 0
rounds: .quad {rounds}
.balign 16
data: .fill 32, 8, 0x12345678
.bss
signal_stack: .zero 65536
.text
mix:
  lodsq
  add rax, [rip + hash]
  imul rax, rax, 0x5bd1e995
  rol rax, 23
  mov [rip + hash], rax
  loop mix
  ret
on_fault:
  lea rbx, [rdx + 40]
  MIX rbx, 15
  MIX rbx + 128, 1
  and qword ptr [rbx + 136], 0xcd5
  MIX rbx + 136, 1
  mov rax, [rip + resume]
  mov [rbx + 128], rax
  ret
on_timer:
  ret
restore:
  mov eax, 15
  syscall
.globl _start
_start:
  lea rax, [rip + restore]
  mov [rip + action + 16], rax
  lea rax, [rip + signal_stack]
  mov [rip + stack_description], rax
  lea rdi, [rip + stack_description]
  xor esi, esi
  mov eax, 131
  syscall
  ACTION 4, on_fault
  ACTION 8, on_fault
  ACTION 11, on_fault
  ACTION 14, on_timer
  imul rax, [rsp], 200
  sub rax, 200
  mov [rip + timer + 8], rax
  mov [rip + timer + 24], rax
  SYSTEM 38, 0, timer, 0
  .irp name, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
  mov \name, 0x1234
  .endr
  and rsp, -4096
  sub rsp, 4096
  cmp eax, eax
again:
  call function0
  dec qword ptr [rip + rounds]
  jnz again
  MIX rip + data, 32
  SYSTEM 1, 1, hash, 8
  SYSTEM 60, 7, hash, 0
checkpoint:
  pushf
  and qword ptr [rsp], 0xcd5
  .irp name, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
  push \name
  .endr
  MIX rsp, 33
  .irp name, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
  pop \name
  .endr
  popf
  ret
)";

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::string functions() {
    for (function_ = 0; function_ < function_count; ++function_) {
      add("function{}:", function_);
      for (unsigned i = 0; i < (function_ == 0 ? 60 : 8); ++i) piece(0);
      function_ % 3 == 2 ? add("ret 16") : add("ret");
    }
    return text_;
  }

 private:
  template <typename... Args>
  void add(fmt::format_string<Args...> line, Args&&... args) {
    text_ += fmt::format(line, std::forward<Args>(args)...) + "\n";
  }
  unsigned below(unsigned limit) { return random_() % limit; }
  const char* one_of(std::initializer_list<const char*> words) {
    return words.begin()[below(words.size())];
  }
  // The translator borrows RCX and R11, so they come up most.
  const char* reg() {
    return one_of({"rax", "rcx", "rcx", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", "r8", "r9", "r10",
                   "r11", "r11", "r11", "r12", "r13", "r14", "r15"});
  }
  const char* condition() {
    return one_of({"o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge"});
  }
  const char* operation() { return one_of({"add", "adc", "sub", "sbb", "xor", "cmp", "mov"}); }
  std::string label() { return fmt::format(".L{}", labels_++); }
  std::string memory() {
    return below(2) ? fmt::format("qword ptr [rip + data + {}]", 8 * below(30))
                    : fmt::format("qword ptr [rsp - {}]", 8 + 8 * below(16));
  }

  void piece(unsigned depth) {
    switch (below(depth < 2 ? 12 : 6)) {
      case 0:
        return fault();
      case 1:
        return odd_instruction();
      case 6:
      case 7:
        return branch(depth);
      case 8:
        return counted_loop();
      case 9:
        return indirect_jump();
      case 10:
        return call();
      case 11:
        return add("lea rsp, [rsp - 128]; call checkpoint; lea rsp, [rsp + 128]");
      default:
        return arithmetic();
    }
  }

  void arithmetic() {
    switch (below(7)) {
      case 0:
        return add("{} {}, {}", operation(), reg(), memory());
      case 1:
        return add("{} {}, {}", operation(), memory(), reg());
      case 2:
        return add("{} {}, {}", operation(), memory(), below(1 << 30));
      case 3:
        return add("cmov{} {}, {}", condition(), reg(), reg());
      case 4:
        return add("lea {}, [{} + {} * 4 + {}]", reg(), reg(), reg(), below(1000));
      case 5:
        return add("{} {}", one_of({"inc", "dec", "not", "bswap", "neg"}), reg());
      default:
        return add("{} {}, {}", operation(), reg(), reg());
    }
  }

  void odd_instruction() {
    switch (below(9)) {
      case 0:  // a jump into its own second byte, where "inc eax" is
        return add(".byte 0xeb, 0xff, 0xc0");
      case 1:  // either "mov eax, imm32", or the two instructions in its immediate
        return add("j{} 1f + 1; 1: .byte 0xb8, 0xff, 0xc1, 0xff, 0xc2", condition());
      case 2:
        return add("call 1f; 1: pop {}", reg());
      case 3:
        return add("lea {}, [rip + data]", reg());
      case 4:
        return add("movdqa xmm9, [rip + data]; paddq xmm9, [rip + data + 16]; movq {}, xmm9",
                   reg());
      case 5:
        return add("lea rsi, [rip + data]; lea rdi, [rsi + 64]; mov ecx, {}; rep movsb", below(4));
      case 6:
        return add("std; test rax, {}; jz 1f; pause; 1: cld", reg());
      case 7:
        return add("mov eax, 124; mov edi, -1; syscall");  // sets RCX and R11
      default:
        return add("push qword ptr [rip + data]; cmpxchg16b [rip + data + 32]; pop {}", reg());
    }
  }

  void fault() {
    const std::string after = label();
    const char* pointer = reg();
    add("lea {0}, [rip + {1}]; mov [rip + resume], {0}; mov {0}, 0", pointer, after);
    arithmetic_on_flags();
    switch (below(6)) {
      case 0:
        add("ud2");
        break;
      case 1:
        add("div {}", pointer);
        break;
      case 2:
        add("call [{}]", pointer);
        break;
      case 3:
        add("mov [rip + _start], {}", reg());
        break;
      default:
        add("{} {}, [{}]", operation(), reg(), pointer);
    }
    add("{}:", after);
  }
  void arithmetic_on_flags() { add("{}", one_of({"nop", "cmc", "cmp rax, rdx", "jo 1f; 1:"})); }

  void branch(unsigned depth) {
    const std::string past = label();
    add("j{} {}", condition(), past);
    for (unsigned i = below(5); i > 0; --i) piece(depth + 1);
    add("{}:", past);
  }

  // Long enough to fill the register that gathers outcomes.
  void counted_loop() {
    add("mov ecx, {}; {} 3f", below(70), one_of({"jrcxz", "jecxz"}));
    add("1: {} r11, rcx; j{} 2f; inc rdx", one_of({"adc", "mov", "xor"}), condition());
    add("2: {} 1b; 3:", one_of({"loop", "loop", "loope", "loopne", "dec ecx; jnz"}));
  }

  void go_through(const char* instruction, const std::string& target) {
    const char* via = reg();
    add("lea {}, [rip + {}]", via, target);
    switch (below(4)) {
      case 0:
        return add("mov [rip + slot], {}; {} [rip + slot]", via, instruction);
      case 1:
        return add("mov [rsp - 16], {}; {} [rsp - 16]", via, instruction);
      case 2:
        return add("mov [rip + slot], {0}; lea {0}, [rip + slot]; {1} [{0}]", via, instruction);
      default:
        return add("{} {}", instruction, via);
    }
  }

  void indirect_jump() {
    const std::string target = label();
    if (below(4) == 0) {
      add("lea {0}, [rip + {1}]; push {0}; ret", reg(), target);
    } else {
      go_through("jmp", target);
    }
    add("ud2; {}:", target);
  }

  void call() {
    if (function_ + 1 == function_count) return;
    const unsigned callee = function_ + 1 + below(function_count - function_ - 1);
    const std::string name = fmt::format("function{}", callee);
    if (callee % 3 == 2) add("push {}; push {}", reg(), reg());
    below(2) ? add("call {}", name) : go_through("call", name);
  }

  std::mt19937 random_;
  std::string text_;
  unsigned labels_ = 0;
  unsigned function_ = 0;
};

}  // namespace

std::string generate_program(unsigned seed, unsigned rounds) {
  return fmt::format(fmt::runtime(frame), fmt::arg("rounds", rounds)) + Generator(seed).functions();
}

}  // namespace hwtrace::test
