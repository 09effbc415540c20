#include "capture/perf/host_sideband.h"

#include "capture/process.h"

namespace hwtrace::capture::perf {
namespace {

constexpr Address lowest_64_bit_vdso = Address{1} << 32;

std::vector<std::uint8_t> own_vdso() {
  for (const MemoryRegion& region : memory_regions(getpid())) {
    if (region.path == "[vdso]")
      return read_memory(open_memory(getpid()), region.start, region.end - region.start);
  }
  return {};
}

}  // namespace

HostSideband::HostSideband(Recorder& recorder, System& system, const Scope& scope,
                           const KernelCode* kernel)
    : recorder_(recorder),
      kernel_(kernel),
      tasks_(system, scope, SidebandWatch::Subject::tasks),
      vdso_(own_vdso()) {
  if (kernel == nullptr) return;
  try {
    patches_.emplace(system, Scope{}, SidebandWatch::Subject::kernel_code);
  } catch (const Error& error) {
    recorder.tell(std::string("changes to the kernel's code will be missed: ") + error.what());
  }
}

void HostSideband::record_present(const std::vector<std::int32_t>& pids) {
  if (kernel_ != nullptr) kernel_->record(recorder_);
  for (const std::int32_t pid : pids) record_process(recorder_, 0, pid);
}

void HostSideband::drain() {
  const auto pass_on = [this](sideband::Record record, bool writable) {
    take(std::move(record), writable);
  };
  tasks_.drain(pass_on);
  if (patches_) patches_->drain(pass_on);
}

void HostSideband::take(sideband::Record record, bool writable) {
  if (std::holds_alternative<sideband::Mapping>(record.what))
    return take_mapping(std::move(record), writable);
  if (std::holds_alternative<sideband::Lost>(record.what) && !std::exchange(told_loss_, true)) {
    recorder_.tell("the kernel dropped sideband records, so some threads and mappings are missing");
  }
  if (std::holds_alternative<sideband::Exit>(record.what)) on_exit(record.task.tid);
  const auto* symbol = std::get_if<sideband::KernelSymbol>(&record.what);
  if (symbol != nullptr && !symbol->removed && kernel_ != nullptr) {
    kernel_->record_range(recorder_, record.time, symbol->start, symbol->size);
  }
  recorder_.add(std::move(record));
}

// The process has run on since, and may be gone. Writable code is not copied: its bytes now say
// nothing of what ran, and a JIT's own dump does.
void HostSideband::take_mapping(sideband::Record record, bool writable) {
  const auto mapping = std::get<sideband::Mapping>(record.what);
  const bool anonymous = mapping.path.starts_with("//");
  const MemoryRegion region{.start = mapping.start,
                            .end = mapping.start + mapping.size,
                            .file_offset = mapping.file_offset,
                            .inode = anonymous ? 0U : 1U,
                            .path = mapping.path};
  if (mapping.path == "[vdso]" && mapping.size == vdso_.size() &&
      mapping.start >= lowest_64_bit_vdso) {
    record.what = sideband::Code{mapping.start, vdso_, mapping.path};
  } else if (region.has_file()) {
    record.what = mapping_of(record.task.pid, region);
  } else if (!writable) {
    recorder_.add(record);
    return record_region(recorder_, record.time + 1, record.task, region,
                         open_memory(record.task.pid));
  }
  recorder_.add(std::move(record));
}

}  // namespace hwtrace::capture::perf
