#include "reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hwtrace;
  // The input chooses paths, so they are looked up where there is nothing.
  test::read_all_of([&] {
    return Trace::open(Bytes(data, size), {.code = {.sysroot = test::scratch_folder()}});
  });
  return 0;
}
