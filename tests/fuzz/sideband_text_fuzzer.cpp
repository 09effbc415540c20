// One text as each of simple-pt's cpuid and sideband files, kallsyms and a perf map.

#include "base/text.h"
#include "flow/scene.h"
#include "image/symbol_lists.h"
#include "recording/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hwtrace;
  const std::string text = plain_text({data, size});
  recording::Recording recording = recording::raw_recording({}, {});
  recording::read_simple_pt_text(recording, text, text);
  flow::Scene(std::move(recording), {}).contexts_of(0);

  image::SymbolTable table;
  image::Kallsyms(text).fill(table);
  image::add_perf_map(text, table);
  table.finish();
  for (const image::Symbol& symbol : table.all()) {
    table.name_of(symbol);
    if (symbol.size != 0 && table.at(symbol.start) != &symbol) std::abort();
  }
  return 0;
}
