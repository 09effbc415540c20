// A recording can carry whole programs, so they are as untrusted as the rest of it.

#include "image/elf_module.h"
#include "image/file_finder.h"
#include "reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hwtrace::image;
  static const FileFinder nowhere({.root = hwtrace::test::scratch_folder()});
  const ElfModule module(
      "input", {},
      [&] { return std::make_shared<const ElfFile>(hwtrace::Bytes(data, size), "input"); },
      nowhere);
  for (const Symbol& symbol : module.symbols()) {
    module.name_of(symbol);
    module.frames_at(symbol.start);
    module.file_code_at(symbol.start);
    module.address_of(module.offset_of(symbol.start).value_or(0), symbol.size);
  }
  module.symbols_named("f");
  module.inlines("g");
  module.import_name(0);
  module.landing_pads();
  module.line_table();
  module.source_functions();
  return 0;
}
