#include "flow/supplied_code.h"

#include <elf.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/cursor.h"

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

template <typename Test>
bool any_user_mapping(const recording::Recording& recording, Test test) {
  return std::ranges::any_of(recording.changes, [&](const recording::Change& change) {
    const auto* mapping = std::get_if<recording::FileMapping>(&change.what);
    return mapping != nullptr && !change.kernel && test(*mapping);
  });
}

bool is_recorded(const image::ElfFile& file, const recording::Recording& recording) {
  const auto is_its = [&](Bytes id) {
    return !id.empty() && image::same_build(id, file.build_id());
  };
  const std::string name = "/" + file.name().substr(file.name().rfind('/') + 1);
  return std::ranges::any_of(recording.build_ids, is_its, &recording::BuildId::id) ||
         any_user_mapping(recording, [&](const recording::FileMapping& mapping) {
           return is_its(mapping.build_id) || mapping.path.ends_with(name);
         });
}

// A core keeps the first page of each ELF file that was mapped, and the build id is usually there.
std::vector<std::uint8_t> build_id_in(Bytes first_page) try {
  const image::ElfFile head(first_page.first(std::min(first_page.size(), image::page_size)), "");
  return {head.build_id().begin(), head.build_id().end()};
} catch (const Error&) {
  return {};
}

void check_folder(const std::string& path, std::string_view option) {
  struct stat status{};
  if (path.empty()) return;
  if (::stat(path.c_str(), &status) != 0) fail_errno("cannot open the {} {}", option, path);
  if (!S_ISDIR(status.st_mode)) fail("the {} {} is not a folder", option, path);
}

}  // namespace

SuppliedCode::SuppliedCode(const CodeOptions& code, const recording::Recording& recording)
    : options(code), finder_({.root = code.sysroot}) {
  check_folder(code.sysroot, "--sysroot");
  check_folder(code.guest_root, "--guest-root");
  for (const CodeFile& elf : code.elf) add_elf(elf, recording);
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

void SuppliedCode::add_elf(const CodeFile& elf, const recording::Recording& recording) {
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
  if (!elf.address && !is_core && any_user_mapping(recording, [](const auto&) { return true; })) {
    programs.push_back(file);
    if (is_recorded(*file, recording)) return;
    if (file->type() != ET_EXEC) return unused.push_back(elf.path);
    has_below_ = true;
    return catalog_.place(catalog_.given_file(finder_, file), 0, below_);
  }
  if (is_core && !elf.address) add_files_of_core(*file);
  const Address lowest = lowest_address(*file);
  catalog_.place(catalog_.given_file(finder_, file), elf.address.value_or(lowest) - lowest, above_);
  has_above_ = true;
}

// A core leaves out code that is in files, but lists them.
void SuppliedCode::add_files_of_core(const image::ElfFile& core) {
  constexpr std::uint32_t mapped_files_note = 0x46494c45;  // NT_FILE, which only Linux defines
  const auto note = std::ranges::find(core.notes(), mapped_files_note, &image::Note::type);
  if (note == core.notes().end()) return;
  const std::size_t word = core.is_64_bit() ? 8 : 4;
  const auto next = [&](Cursor& in) {
    return word == 8 ? in.read<std::uint64_t>() : in.read<std::uint32_t>();
  };
  Cursor names(note->content, "the core's list of files");
  const std::uint64_t count = next(names);
  const std::uint64_t page = next(names);
  Cursor ranges(names.take(names.checked_count(count, 3 * word) * 3 * word), "");
  image::WantedFile wanted;
  while (!ranges.at_end()) {
    const Address start = next(ranges);
    const Address end = next(ranges);
    const std::uint64_t offset = next(ranges) * page;
    const std::string path(Cursor(names).padded_text(names.remaining()));
    names.skip(path.size() + 1);
    if (path != wanted.path)
      wanted = {path, build_id_in(offset == 0 ? core.loaded_at(start) : Bytes{})};
    below_.map(0,
               catalog_.file_mapping(catalog_.recorded_file(finder_, wanted), start, end, offset));
  }
  has_below_ = true;
}

void SuppliedCode::add_to(image::AddressSpace& space) const {
  space.set_layers(has_above_ ? &above_ : nullptr,
                   has_below_ || options.reader ? &below_ : nullptr);
}

}  // namespace hwtrace::flow
