#pragma once

#include <optional>
#include <string>

#include "flow/sink.h"

// Small questions about blocks and modules.
namespace hwtrace::analysis {

inline bool is_x86(Isa isa) {
  return isa == Isa::x86_64 || isa == Isa::x86_32 || isa == Isa::x86_16;
}

inline bool is_kernel_address(Address address) { return static_cast<std::int64_t>(address) < 0; }

inline bool is_call(BranchKind kind) {
  return kind == BranchKind::call || kind == BranchKind::indirect_call;
}

std::string_view name_of(BranchKind kind);

inline bool is_stub_name(std::string_view name) { return name.ends_with("@plt") || name == ".plt"; }

// A cold part of a function, which is reached by jumps.
inline bool is_split_part(const image::Symbol& symbol) {
  return symbol.fragment || symbol.linkage_name.contains(".cold");
}

inline std::string_view file_name_of(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// "ls (pid 12)", "worker (pid 12, tid 14)", "vm 900: sh (pid 1)", "cpu 2".
std::string thread_name(const flow::Context& context);

// Whether it is a library that came with the system.
bool is_system_library(std::string_view path);
// Whether it is that, the kernel, or code with no file.
bool is_system_module(std::string_view path);

// Whether the user means this module by `name`: its path, its file name, or that without a
// version, as "libc" for "libc.so.6".
bool names_module(std::string_view name, std::string_view path);
[[noreturn]] void fail_for_module(std::string_view name);
// An empty list selects all.
bool selects_module(std::span<const std::string> names, std::string_view path);

// Up to `size` bytes from `address` on; fewer where the mapping or its bytes end.
std::vector<std::uint8_t> read_code(const image::Mapping& mapping, Address address,
                                    std::size_t size);

// Calls visit(address, size) for each instruction.
template <typename Visit>
void for_each_instruction(Address start, Bytes sizes, Visit visit) {
  for (const std::uint8_t size : sizes) {
    visit(start, size);
    start += size;
  }
}

inline Bytes sizes_of(const flow::Block& block) { return {block.sizes, block.instruction_count}; }

template <typename T>
[[gnu::noinline]] void grow_to_hold(std::vector<T>& items, std::size_t id) {
  items.resize(2 * id + 16);
}

// The entry of `items` for a block, hop or function number.
template <typename T>
T& entry_for(std::vector<T>& items, std::size_t id) {
  if (id >= items.size()) [[unlikely]]
    grow_to_hold(items, id);
  return items[id];
}

}  // namespace hwtrace::analysis
