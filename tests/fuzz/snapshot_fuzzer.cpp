// The files of a CoreSight snapshot, with a form feed between them; the last takes all the rest.

#include <fstream>

#include "base/bytes.h"
#include "reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace hwtrace;
  std::string_view rest = as_text({data, size});
  for (const std::string_view name :
       {"snapshot.ini", "trace.ini", "cpu.ini", "unit.ini", "code.bin", "trace.bin"}) {
    const std::string_view content =
        rest.substr(0, name == "trace.bin" ? rest.size() : rest.find('\f'));
    std::ofstream(test::scratch_folder() + "/" + std::string(name)) << content;
    rest.remove_prefix(std::min(rest.size(), content.size() + 1));
  }
  test::answer(Trace::open(test::scratch_folder()), size);
  return 0;
} catch (const hwtrace::Error&) {
  return 0;
}
