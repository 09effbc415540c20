#pragma once

#include "image/elf_file.h"
#include "image/symbol_table.h"

namespace hwtrace::image {

void add_function_symbols(const ElfFile& file, SymbolTable& table);
void add_plt_symbols(const ElfFile& file, SymbolTable& table);

// The value of any symbol, function or not.
std::optional<Address> symbol_value(const ElfFile& file, std::string_view name);

}  // namespace hwtrace::image
