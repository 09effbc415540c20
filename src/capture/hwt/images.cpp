#include "capture/hwt/images.h"

#include <elf.h>

#include <algorithm>

#include "base/bytes.h"
#include "hwtrace/error.h"
#include "image/elf_file.h"

namespace hwtrace::capture::hwt {
namespace {

Address page_start(Address address) { return address & ~(page_size - 1); }

std::string text_until_nul(std::string_view field) {
  return std::string(field.substr(0, field.find('\0')));
}

void add_segments(std::vector<sideband::Mapping>& all, const image::ElfFile& file, Address bias,
                  bool kernel) {
  for (const image::Segment& segment : file.segments()) {
    if (!segment.executable) continue;
    const std::uint64_t lead = segment.address - page_start(segment.address);
    all.push_back({segment.address - lead + bias,
                   segment.size + lead,
                   segment.offset - lead,
                   file.name(),
                   {file.build_id().begin(), file.build_id().end()},
                   kernel});
  }
}

void add_image(std::vector<sideband::Mapping>& all, const Record& record) {
  const image::ElfFile file(text_until_nul({record.image.path.data(), record.image.path.size()}));
  const auto code = std::ranges::find(file.segments(), true, &image::Segment::executable);
  if (code == file.segments().end()) return;
  const Address address = record.image.address;
  if (record.type == RecordType::mmap) {
    return add_segments(all, file, address - page_start(code->address), false);
  }
  if (record.type == RecordType::kernel) {
    return add_segments(all, file, file.type() == ET_DYN ? address : 0, true);
  }
  // The kernel maps a program and its loader itself, and reports how far it has moved each.
  add_segments(all, file, file.type() == ET_DYN ? address : 0, false);
  if (const image::Section* loader = file.section(".interp")) {
    add_segments(all, image::ElfFile(text_until_nul(as_text(loader->bytes))), record.image.base,
                 false);
  }
}

}  // namespace

std::vector<sideband::Mapping> mappings_of(const Record& record) {
  std::vector<sideband::Mapping> all;
  try {
    add_image(all, record);
  } catch (const Error&) {
    return all;  // a decoder names the addresses that have no code
  }
  return all;
}

}  // namespace hwtrace::capture::hwt
