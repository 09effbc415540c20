#include "flow/supplied_code.h"

#include <elf.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/fail.h"

namespace hwtrace::flow {
namespace {

bool is_kernel_segment(const image::Segment& segment) {
  return static_cast<std::int64_t>(segment.address) < 0;
}

// A vmlinux also has a segment of per-CPU data at address 0.
Address lowest_address(const image::ElfFile& file) {
  const auto in_kernel = std::ranges::find_if(file.segments(), is_kernel_segment);
  const bool is_kernel = in_kernel != file.segments().end() && file.type() != ET_CORE;
  return (is_kernel ? *in_kernel : file.segments().front()).address;
}

void check_folder(const std::string& path, std::string_view option) {
  struct stat status {};
  if (path.empty()) return;
  if (::stat(path.c_str(), &status) != 0) fail_errno("cannot open the {} {}", option, path);
  if (!S_ISDIR(status.st_mode)) fail("the {} {} is not a folder", option, path);
}

}  // namespace

SuppliedCode::SuppliedCode(const CodeOptions& code, const recording::Recording& recording)
    : options(code) {
  check_folder(code.sysroot, "--sysroot");
  check_folder(code.guest_root, "--guest-root");
  const bool has_mappings = std::ranges::any_of(recording.changes, [](const auto& change) {
    return !change.kernel && std::holds_alternative<recording::FileMapping>(change.what);
  });
  for (const CodeFile& elf : code.elf) add_elf(elf, has_mappings);
  for (const CodeFile& raw : code.raw) {
    above_.map(0, catalog_.memory_mapping(catalog_.make<image::TableModule>(raw.path),
                                          raw.address.value_or(0), catalog_.keep_file(raw.path)));
  }
  has_above_ |= !code.raw.empty() || !code.memory.empty();
  if (code.memory.empty() && !code.reader) return;
  const auto& memory = catalog_.make<image::TableModule>("[memory]");
  for (const CodeBuffer& buffer : code.memory) {
    above_.map(0, catalog_.memory_mapping(memory, buffer.address, buffer.bytes));
  }
  if (code.reader) {
    below_.map(0, {.end = ~Address{0},
                   .module = &memory,
                   .code = &catalog_.make<image::CallbackCode>(code.reader)});
  }
}

void SuppliedCode::add_elf(const CodeFile& elf, bool has_mappings) {
  const auto file = std::make_shared<const image::ElfFile>(elf.path);
  if (file->segments().empty()) {
    fail("{} has nothing to load; --elf takes an executable, a library or a core", elf.path);
  }
  const bool is_core = file->type() == ET_CORE;
  if (!elf.address && std::ranges::all_of(file->segments(), is_kernel_segment) && is_core) {
    return kernel_cores.push_back(file);
  }
  if (!elf.address && !is_core && is_kernel_segment(file->segments().back())) {
    return kernels.push_back(file);
  }
  if (!elf.address && !is_core && has_mappings) return programs.push_back(file);
  const Address lowest = lowest_address(*file);
  catalog_.place(catalog_.given_file(finder_, file), elf.address.value_or(lowest) - lowest, above_);
  has_above_ = true;
}

void SuppliedCode::add_to(image::AddressSpace& space) const {
  space.set_layers(has_above_ ? &above_ : nullptr, options.reader ? &below_ : nullptr);
}

}  // namespace hwtrace::flow
