#include "base/fail.h"
#include "base/mapped_file.h"
#include "recording/recording.h"

namespace hwtrace::recording {

Recording open(const std::string& path, const RawTraceOptions& options) {
  const auto file = MappedFile::open(path);
  if (file->bytes().empty()) fail("{} is empty", path);
  Recording recording;
  recording.storage.push_back(file);
  Stream& stream = recording.streams.emplace_back();
  stream.bytes.append(file->bytes());
  stream.pt.cpu = options.cpu;
  stream.pt.filters = options.filters;
  stream.pt.clock = {options.mtc_period.value_or(0), options.tsc_ctc_numerator.value_or(0),
                     options.tsc_ctc_denominator.value_or(0), options.nominal_ratio.value_or(0)};
  return recording;
}

}  // namespace hwtrace::recording
