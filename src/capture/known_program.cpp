#include "capture/known_program.h"

#include <elf.h>
#include <sys/syscall.h>

#include "base/bytes.h"

namespace hwtrace::capture {
namespace {

constexpr Address load_address = 0x400000;

enum Line : std::uint8_t {
  set_rounds,
  find_leaf,
  call_leaf,
  test_round,
  skip,
  call_pointer,
  count_down,
  repeat,
  exit_number,
  exit_status,
  exit_call,
  leaf_return
};

struct EncodedLine {
  std::uint64_t bytes;
  unsigned size;
};

#if defined(__aarch64__)
constexpr std::uint16_t elf_machine = EM_AARCH64;

std::vector<EncodedLine> lines_for(std::uint64_t rounds) {
  return {{0x52800013 | rounds << 5, 4},    // mov w19, #rounds
          {0x10000154, 4},                  // adr x20, leaf
          {0x94000009, 4},                  // loop: bl leaf
          {0x7200067f, 4},                  // tst w19, #3
          {0x54000041, 4},                  // b.ne 1f
          {0xd63f0280, 4},                  // blr x20
          {0x71000673, 4},                  // 1: subs w19, w19, #1
          {0x54ffff61, 4},                  // b.ne loop
          {0xd2800008 | SYS_exit << 5, 4},  // mov x8, #SYS_exit
          {0xd2800000, 4},                  // mov x0, #0
          {0xd4000001, 4},                  // svc #0
          {0xd65f03c0, 4}};                 // leaf: ret
}
#else
constexpr std::uint16_t elf_machine = EM_X86_64;

std::vector<EncodedLine> lines_for(std::uint64_t rounds) {
  return {{0xb9 | rounds << 8, 5},    // mov ecx, rounds
          {0x191d8d48, 7},            // lea rbx, [leaf]
          {0x14e8, 5},                // loop: call leaf
          {0x03c1f6, 3},              // test cl, 3
          {0x0275, 2},                // jnz 1f
          {0xd3ff, 2},                // call rbx
          {0xc9ff, 2},                // 1: dec ecx
          {0xf075, 2},                // jnz loop
          {0xb8 | SYS_exit << 8, 5},  // mov eax, SYS_exit
          {0xff31, 2},                // xor edi, edi
          {0x050f, 2},                // syscall
          {0xc3, 1}};                 // leaf: ret
}
#endif

#if defined(__FreeBSD__)
constexpr std::uint8_t elf_system = ELFOSABI_FREEBSD;
#else
constexpr std::uint8_t elf_system = ELFOSABI_NONE;
#endif

struct ElfHeaders {
  Elf64_Ehdr file;
  Elf64_Phdr segment;
};

ElfHeaders headers_for(std::uint64_t file_size) {
  return {{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT,
                       elf_system},
           .e_type = ET_EXEC,
           .e_machine = elf_machine,
           .e_version = EV_CURRENT,
           .e_entry = load_address + sizeof(ElfHeaders),
           .e_phoff = sizeof(Elf64_Ehdr),
           .e_ehsize = sizeof(Elf64_Ehdr),
           .e_phentsize = sizeof(Elf64_Phdr),
           .e_phnum = 1},
          {.p_type = PT_LOAD,
           .p_flags = PF_R | PF_X,
           .p_vaddr = load_address,
           .p_filesz = file_size,
           .p_memsz = file_size,
           .p_align = 0x10000}};
}

}  // namespace

KnownProgram::KnownProgram(std::uint16_t rounds) : file_(sizeof(ElfHeaders)) {
  std::vector<Address> starts;
  for (const EncodedLine& line : lines_for(rounds)) {
    starts.push_back(load_address + file_.size());
    const Bytes bytes = bytes_of(line.bytes).first(line.size);
    file_.append_range(bytes);
  }
  starts.push_back(load_address + file_.size());
  store(file_.data(), headers_for(file_.size()));
  leaf_ = starts[leaf_return];

  const auto run = [&](Line line, BranchKind kind = BranchKind::none) {
    steps_.push_back({starts[line], starts[line + 1], kind});
  };
  run(set_rounds);
  run(find_leaf);
  for (unsigned left = rounds; left != 0; --left) {
    run(call_leaf, BranchKind::call);
    run(leaf_return, BranchKind::ret);
    run(test_round);
    run(skip, BranchKind::conditional);
    if (left % 4 == 0) {
      run(call_pointer, BranchKind::indirect_call);
      run(leaf_return, BranchKind::ret);
    }
    run(count_down);
    run(repeat, BranchKind::conditional);
  }
  run(exit_number);
  run(exit_status);
  run(exit_call, BranchKind::syscall);
}

AddressRange KnownProgram::code() const { return {load_address, load_address + file_.size() - 1}; }

AddressRange KnownProgram::leaf() const { return {leaf_, code().last}; }

}  // namespace hwtrace::capture
