#include "capture/kernel_code.h"

#include <elf.h>
#include <fcntl.h>

#include <algorithm>

#include "base/text.h"

namespace hwtrace::capture {
namespace {

// kallsyms gives no sizes, so this is taken as the most that one function can have.
constexpr std::uint64_t max_function_size = 64 << 10;
constexpr std::uint64_t max_copy_size = 1 << 20;

}  // namespace

KernelCode::KernelCode(System& system) : core_(system.open("/proc/kcore", O_RDONLY)) {
  read_symbols(system.read_text("/proc/kallsyms").value_or(""));
  read_windows();
}

void KernelCode::record(Recorder& recorder) const {
  if (symbols_.empty() || windows_.empty()) {
    recorder.tell(
        "the kernel's code cannot be copied from /proc/kcore and /proc/kallsyms, so it "
        "will show as gaps; record as root, or decode with --elf vmlinux");
  }
  if (symbols_.empty()) return;
  const sideband::Task kernel{.pid = -1, .tid = 0};
  recorder.add({0, kernel,
                sideband::Mapping{.start = text_start_,
                                  .size = text_end_ - text_start_,
                                  .file_offset = text_start_,
                                  .path = "[kernel.kallsyms]_stext",
                                  .kernel = true}});
  recorder.add({0, kernel, sideband::Note{.kind = sideband::NoteKind::kallsyms, .text = symbols_}});
  Address start = 0;
  Address end = 0;
  for (const Address function : starts_) {
    if (function > end) {
      record_range(recorder, 0, start, end - start);
      start = function;
    }
    end = function + max_function_size;
  }
  record_range(recorder, 0, start, end - start);
}

void KernelCode::record_range(Recorder& recorder, Nanoseconds time, Address start,
                              std::uint64_t size) const {
  const auto window = std::ranges::find_if(windows_, [start](const Window& candidate) {
    return start - candidate.start < candidate.size;
  });
  if (window == windows_.end()) return;
  const Address end = start + std::min(size, window->size - (start - window->start));
  for (Address at = start; at < end; at += max_copy_size) {
    sideband::Code code{at, std::vector<std::uint8_t>(std::min(end - at, max_copy_size)),
                        "[kernel]", true};
    const ssize_t read = pread(core_.get(), code.bytes.data(), code.bytes.size(),
                               window->offset + (at - window->start));
    if (read <= 0) return;
    code.bytes.resize(read);
    recorder.add({time, {.pid = -1, .tid = 0}, std::move(code)});
  }
}

void KernelCode::read_symbols(std::string_view kallsyms) {
  while (!kallsyms.empty()) {
    const std::string_view line = take_line(kallsyms);
    std::string_view rest = line;
    const Address address = number_from(take_word(rest), 16).value_or(0);
    if (!is_kernel_address(address) || take_word(rest).find_first_of("tTwW") != 0) continue;
    const std::string_view name = take_word(rest);
    if (name == "_stext") text_start_ = address;
    if (name == "_etext") text_end_ = address;
    starts_.push_back(address);
    symbols_.append(line).push_back('\n');
  }
  std::ranges::sort(starts_);
}

void KernelCode::read_windows() {
  Elf64_Ehdr header{};
  if (pread(core_.get(), &header, sizeof header, 0) != sizeof header) return;
  for (unsigned index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    if (pread(core_.get(), &segment, sizeof segment, header.e_phoff + index * sizeof segment) > 0 &&
        segment.p_type == PT_LOAD) {
      windows_.push_back({segment.p_vaddr, segment.p_filesz, segment.p_offset});
    }
  }
}

}  // namespace hwtrace::capture
