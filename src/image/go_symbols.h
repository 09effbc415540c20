#pragma once

#include "image/elf_file.h"
#include "image/symbol_table.h"

namespace hwtrace::image {

// A Go program has no unwind data, but even a stripped one has its runtime's table of functions.
// Reads that of Go 1.18 and later, up to the first damage.
void add_go_symbols(const ElfFile& file, SymbolTable& table);

}  // namespace hwtrace::image
