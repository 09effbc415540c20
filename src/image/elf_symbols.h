#pragma once

#include <map>

#include "image/elf_file.h"
#include "image/symbol_table.h"

namespace hwtrace::image {

void add_function_symbols(const ElfFile& file, SymbolTable& table);
void add_plt_symbols(const ElfFile& file, SymbolTable& table);

// The function that each slot of the global offset table is bound to.
std::map<Address, std::string_view> slot_names(const ElfFile& file);

// The value of any symbol, function or not.
std::optional<Address> symbol_value(const ElfFile& file, std::string_view name);

}  // namespace hwtrace::image
