#include "base/text.h"
#include "recording/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  hwtrace::recording::Recording recording;
  hwtrace::recording::read_kernel_log(recording, hwtrace::plain_text({data, size}));
  return 0;
}
