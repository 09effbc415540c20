#include "capture/guest/agent_protocol.h"
#include "hwtrace/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hwtrace::capture::guest;
  FrameReader reader;
  reader.append(encode_frame(Hello{}));
  reader.append({data, size});
  for (bool more = true; more;) {
    try {
      more = reader.next().has_value();
    } catch (const hwtrace::Error&) {
      continue;
    }
  }
  return 0;
}
