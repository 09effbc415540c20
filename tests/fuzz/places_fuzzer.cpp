#include <string>

#include "capture/places.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  for (const hwtrace::RecordOptions& options :
       {hwtrace::RecordOptions{.filters = {text}}, hwtrace::RecordOptions{.start_at = {text}}}) {
    try {
      hwtrace::capture::selectors_of(options).front().absolute();
      hwtrace::parse_cpu_list(text);
    } catch (const hwtrace::UsageError&) {
      continue;
    }
  }
  return 0;
}
