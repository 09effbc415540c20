#include "image/catalog.h"

#include <elf.h>

#include "base/bytes.h"
#include "base/mapped_file.h"

namespace hwtrace::image {

const ElfModule& Catalog::recorded_file(const FileFinder& finder, const WantedFile& wanted) {
  const ElfModule*& module = files_[{&finder, wanted.path, std::string(as_text(wanted.build_id))}];
  if (module == nullptr) {
    module = &make<ElfModule>(
        wanted.path, wanted.build_id, [&finder, wanted] { return finder.find_code(wanted); },
        finder);
  }
  return *module;
}

const ElfModule& Catalog::given_file(const FileFinder& finder,
                                     std::shared_ptr<const ElfFile> file) {
  const std::string path = file->name();
  return make<ElfModule>(path, Bytes{}, [file = std::move(file)] { return file; }, finder);
}

const LazyMapping& Catalog::file_mapping(const ElfModule& module, Address start, Address end,
                                         std::uint64_t offset) {
  const Mapping mapping{
      .start = start, .end = end, .module = &module, .code = &module, .offset = offset};
  return mappings_.try_emplace({&module, start, end, offset}, mapping, offset).first->second;
}

Mapping Catalog::memory_mapping(const Module& module, Address start, Bytes bytes) {
  return {.start = start,
          .end = start + std::min<std::uint64_t>(bytes.size(), ~start),
          .module = &module,
          .code = &make<MemoryCode>(bytes)};
}

Bytes Catalog::keep_file(const std::string& path) {
  const auto file = MappedFile::open(path);
  owned_.push_back(file);
  return file->bytes();
}

Bytes Catalog::keep_data(const FileFinder& finder, const std::string& path) {
  return finder.read_data(path, owned_.emplace_back());
}

void Catalog::place(const ElfModule& module, Address bias, AddressSpace& space) {
  const ElfFile& file = *module.file();
  for (const Segment& segment : file.segments()) {
    if (!segment.executable && file.type() != ET_CORE) continue;
    space.map(0, {.start = segment.address + bias,
                  .end = segment.address + bias + segment.size,
                  .module = &module,
                  .bias = bias,
                  .code = &module,
                  .offset = segment.offset});
  }
}

}  // namespace hwtrace::image
