#include "analysis/site.h"

#include <algorithm>

#include "analysis/code.h"
#include "base/bytes.h"
#include "x86/instruction.h"

namespace hwtrace::analysis {
namespace {

// Up to `size` bytes. They are copied to `spare` only if they do not lie in one piece.
std::string_view code_text(const image::Mapping& mapping, Address address, std::size_t size,
                           std::vector<std::uint8_t>& spare) {
  const Bytes whole =
      address >= mapping.start && address < mapping.end ? mapping.code_at(address) : Bytes();
  return as_text(whole.size() >= size ? whole.first(size)
                                      : spare = read_code(mapping, address, size));
}

// Recognises MOV to RSP, except from the frame itself or from a fixed address.
StackLoad stack_load_of(Bytes code) {
  if (code.size() < 3 || (code[0] & 0xf8) != 0x48) return StackLoad::none;
  constexpr unsigned rsp = 4;
  constexpr unsigned rbp = 5;
  const unsigned mode = code[2] >> 6;
  const unsigned reg = (code[2] >> 3 & 7) | (code[0] & 4) << 1;
  const bool has_index = mode != 3 && (code[2] & 7) == rsp && code.size() > 3;
  const unsigned other = (code[has_index ? 3 : 2] & 7) | (code[0] & 1) << 3;
  if (code[1] == 0x89 && mode == 3 && other == rsp && reg != rbp) return StackLoad::from_register;
  if (code[1] != 0x8b || reg != rsp || other == rsp || other == rbp) return StackLoad::none;
  return mode == 3 ? StackLoad::from_register : StackLoad::from_memory;
}

// Recognises MOV of a constant to EAX or RAX, and knows Linux's numbers.
std::optional<SystemCall> system_call_of(std::string_view code) {
  if (!(code.size() == 5 && code[0] == '\xb8') &&
      !(code.size() == 7 && code.starts_with("\x48\xc7\xc0"))) {
    return std::nullopt;
  }
  switch (load<std::uint32_t>(code.data() + code.size() - 4)) {
    case 15:
      return SystemCall::sigreturn;
    case 56:
    case 57:
    case 58:
    case 435:
      return SystemCall::fork;
    case 59:
    case 322:
      return SystemCall::exec;
    case 60:
    case 231:
      return SystemCall::exit;
    default:
      return SystemCall::other;
  }
}

// The end of a retpoline overwrites or drops the return address that its own call pushed.
std::optional<Exit> retpoline_exit(std::string_view code) {
  if (code.starts_with("\x48\x8d\x64\x24\x08\xc3")) return Exit::ret;  // lea rsp, [rsp+8]; ret
  const bool overwrites = code.size() >= 5 && (code[0] & 0xfb) == 0x48 && code[1] == '\x89' &&
                          (code[2] & 0xc7) == 4 &&
                          (code.substr(3, 2) == "\x24\xc3" || code.substr(3, 2) == "\x24\xe9");
  return overwrites ? std::optional(Exit::indirect_jump)
                    : std::nullopt;  // mov [rsp], reg; ret or jmp
}

bool is_thunk_name(std::string_view name) {
  constexpr std::string_view prefixes[] = {"__x86_indirect_",
                                           "__x86_return_thunk",
                                           "__llvm_retpoline_",
                                           "__llvm_lvi_thunk_",
                                           "__SCT__",
                                           "srso_",
                                           "retbleed_return_thunk",
                                           "its_return_thunk"};
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

Scheduler scheduler_role(std::string_view name) {
  if (name.starts_with("runtime.mcall") || name.starts_with("runtime.morestack"))
    return Scheduler::enters;
  return name == "gogo" || name.starts_with("runtime.gogo") ? Scheduler::leaves
                                                            : Scheduler::neither;
}

Exit plain_exit(BranchKind kind) {
  switch (kind) {
    case BranchKind::call:
    case BranchKind::indirect_call:
    case BranchKind::far_call:
      return Exit::call;
    case BranchKind::ret:
      return Exit::ret;
    case BranchKind::indirect_jump:
    case BranchKind::far_jump:
      return Exit::indirect_jump;
    case BranchKind::syscall:
      return Exit::system_call;
    case BranchKind::far_return:
      return Exit::system_return;
    case BranchKind::vm_entry:
      return Exit::vm_entry;
    default:
      return Exit::jump;
  }
}

// A call is none if it only reads the program counter, or feeds the CPU's return predictor.
void examine_direct_call(const flow::Block& block, std::string_view call, Site& site) {
  std::vector<std::uint8_t> spare;
  const std::string_view after = code_text(*block.mapping, block.end, 2, spare);
  const bool traps = after.starts_with("\xcc") || after == "\xf3\x90";  // int3, pause
  if (!traps && !call.ends_with(std::string_view("\0\0", 2))) return;
  const Address target = x86::decode(text_bytes(call), block.last, block.isa).target;
  const bool in_retpoline = retpoline_exit(code_text(*block.mapping, target, 6, spare)).has_value();
  if (target == block.end || (traps && (in_retpoline || target == block.end + 1)))
    site.exit = Exit::jump;
  site.is_stub |=
      traps && in_retpoline && block.instruction_count == 1 && !(site.at_entry && site.is_named);
}

void examine_x86(const flow::Block& block, Site& site) {
  std::vector<std::uint8_t> spare;
  const std::string_view code =
      code_text(*block.mapping, block.start, block.end - block.start, spare);
  std::string_view last;
  for_each_instruction(0, sizes_of(block), [&](std::size_t offset, std::size_t size) {
    last = code.substr(std::min(offset, code.size()), size);
    if (block.isa != Isa::x86_64) return;
    site.stack_load = std::max(site.stack_load, stack_load_of(text_bytes(last)));
    site.system_call = system_call_of(last).value_or(site.system_call);
  });
  // glibc's and musl's setjmp: lea rdx, [rsp+8], and later a load of the return address.
  site.saves_context |= site.at_entry && code.contains("\x48\x8d\x54\x24\x08") &&
                        (code.contains("\x48\x8b\x04\x24") || code.contains("\x48\x8b\x14\x24"));
  if (block.kind == BranchKind::call) examine_direct_call(block, last, site);
  if (const auto exit = retpoline_exit(code)) {
    site.exit = *exit;
    site.redirects_return = block.kind == BranchKind::jump;
    site.is_stub = true;
  }
  const bool is_retf =
      last.ends_with("\xcb") || (last.size() >= 3 && last[last.size() - 3] == '\xca');
  if (block.kind == BranchKind::far_return && is_retf) site.exit = Exit::ret;
  if (last.size() == 6 && (last.starts_with("\xff\x15") || last.starts_with("\xff\x25"))) {
    site.import_slot = load<std::int32_t>(&last[2]);  // call or jmp [rip+slot]
    site.imports = !site.import_name().empty();
  }
}

std::uint8_t plain_ways_into(const Site& site) {
  if (site.is_stub) return into_stub;
  if (!site.at_entry || site.saves_context) return by_return;
  return by_return | by_call | by_jump | (site.is_named ? by_call_to_name | by_jump_to_name : 0);
}

std::uint8_t plain_ways_out_of(const Site& site) {
  if (site.exit > Exit::indirect_jump || site.stack_load != StackLoad::none) return 0;
  if (site.exit == Exit::ret) return into_stub | by_return;
  if (site.scheduler != Scheduler::neither || (site.is_stub && site.exit == Exit::call)) return 0;
  if (site.exit == Exit::call) return into_stub | (site.imports ? by_call_to_name : by_call);
  return into_stub | (site.imports || site.is_conditional ? by_jump_to_name : by_jump);
}

}  // namespace

const SiteMaker::Owner& SiteMaker::owner_of(const image::Module& module,
                                            const image::Symbol* symbol) {
  Owner& owner = owners_[symbol != nullptr ? static_cast<const void*>(symbol) : &module];
  if (owner.function != nullptr) return owner;
  owner.function = &functions_.of_symbol(module, symbol);
  if (symbol == nullptr) return owner;
  owner.has_entry = !is_split_part(*symbol);
  owner.is_stub = symbol->kind == image::SymbolKind::plt || is_thunk_name(symbol->linkage_name);
  return owner;
}

Site SiteMaker::site_of(const flow::Block& block) {
  const image::Module& module = *block.mapping->module;
  const Address start = block.mapping->module_address(block.start);
  const image::Symbol* symbol = symbols_.find(module, start).symbol;
  const Owner& owner = owner_of(module, symbol);
  Site site{.start = block.start,
            .end = block.end,
            .function = owner.function,
            .mapping = block.mapping,
            .last_size = static_cast<std::uint8_t>(block.end - block.last),
            .exit = plain_exit(block.kind),
            .is_conditional = block.kind == BranchKind::conditional};
  if (symbol != nullptr) {
    const std::string_view name = symbol->linkage_name;
    site.at_entry = symbol->start == start && owner.has_entry;
    site.is_named = symbol->kind == image::SymbolKind::function;
    site.is_stub = owner.is_stub;
    site.saves_context =
        site.at_entry && (name.ends_with("setjmp") || name.ends_with("getcontext"));
  }
  if (is_x86(block.isa)) examine_x86(block, site);
  if (symbol != nullptr &&
      (site.exit == Exit::indirect_jump || site.stack_load == StackLoad::from_memory)) {
    site.scheduler = scheduler_role(symbol->linkage_name);
    // Go's other switches borrow the scheduler's stack for one call, and come back.
    if (site.scheduler == Scheduler::neither && symbol->linkage_name.starts_with("runtime."))
      site.stack_load = StackLoad::none;
  }
  site.ways_in = plain_ways_into(site);
  site.ways_out = plain_ways_out_of(site);
  return site;
}

bool SiteMaker::is_notable(const Site& site, const flow::Hop& hop) {
  if (site.is_stub || site.stack_load != StackLoad::none) return true;
  // An IRET to the next instruction only serialises.
  if (site.exit == Exit::system_return) return hop.target != site.end;
  if (site.exit != Exit::jump && site.exit != Exit::indirect_jump) return true;
  if (is_call(hop.block->kind)) return true;
  const image::Mapping& mapping = *site.mapping;
  const image::Symbol* symbol = site.function->symbol;
  if (site.exit == Exit::indirect_jump &&
      (symbol == nullptr || mapping.module_address(hop.target) == symbol->start)) {
    return true;
  }
  const Address target = hop.block->kind == BranchKind::none ? site.end : hop.target;
  return target < mapping.start || target >= mapping.end ||
         symbols_.find(*mapping.module, mapping.module_address(target)).symbol != symbol;
}

}  // namespace hwtrace::analysis
