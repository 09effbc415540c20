// Any bytes as a recording, through its sideband, the code that it names and one command.

#include "reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace hwtrace;
  // The input chooses paths, so they are looked up where there is nothing.
  const OpenOptions options{.code = {.sysroot = test::scratch_folder()}};
  test::answer(Trace::open(Bytes(data, size), options), size);
  return 0;
} catch (const hwtrace::Error&) {
  return 0;
}
