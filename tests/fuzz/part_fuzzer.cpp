// Any bytes as a part for `hwtrace merge`. What is read must print in every format.

#include <zlib.h>

#include "base/bytes.h"
#include "output/coverage.h"
#include "output/part.h"
#include "output/profile.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace hwtrace;
  // With a right checksum, damage reaches the checks behind it.
  std::string bytes(as_text({data, size}));
  if (size > 4) store(&bytes[size - 4], static_cast<std::uint32_t>(crc32_z(0, data, size - 4)));
  const output::Part part = output::read_part(text_bytes(bytes), "the part");

  StringOutput out;
  output::write_coverage_summary(part.counts, out);
  output::write_edges(part.counts, output::edge_columns({}), out);
  output::write_drcov(part.counts, out);
  output::write_bolt(part.counts, 0, out);
  output::FunctionList(part.counts).write({}, out);
  if (part.stacks) {
    output::FunctionList(*part.stacks, Measure::time).write({}, out);
    output::write_folded(*part.stacks, Measure::time, out);
    output::write_pprof(*part.stacks, Measure::time, out);
  }
  output::write_part(part, out);
  return 0;
} catch (const hwtrace::Error&) {
  return 0;
}
