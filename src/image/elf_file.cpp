#include "image/elf_file.h"

#include <gelf.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"

namespace hwtrace::image {
namespace {

Bytes slice_of(Bytes file, std::uint64_t offset, std::uint64_t size) {
  const Bytes rest = MemoryCode(file).bytes_at(offset);
  return rest.first(std::min<std::uint64_t>(size, rest.size()));
}

}  // namespace

void start_libelf() { [[maybe_unused]] static const unsigned version = elf_version(EV_CURRENT); }

bool is_elf(Bytes bytes) { return as_text(bytes).starts_with(ELFMAG); }

ElfFile::ElfFile(const std::string& path, Accept accept) : name_(path), elf_(nullptr, elf_end) {
  start_libelf();
  const UniqueFd fd = open_regular_file(path);
  elf_.reset(elf_begin(fd.get(), ELF_C_READ_MMAP, nullptr));
  read_headers(accept);
  elf_cntl(elf_.get(), ELF_C_FDDONE);
}

ElfFile::ElfFile(std::vector<std::uint8_t> bytes, std::string name, Accept accept)
    : name_(std::move(name)), copy_(std::move(bytes)), elf_(nullptr, elf_end) {
  start_libelf();
  elf_.reset(elf_memory(reinterpret_cast<char*>(copy_.data()), copy_.size()));
  read_headers(accept);
}

void ElfFile::read_headers(Accept accept) {
  GElf_Ehdr header{};
  if (gelf_getehdr(handle(), &header) == nullptr && accept == Accept::elf) {
    fail("{} is not an ELF file; give bare instruction bytes with --raw FILE:ADDR", name_);
  }
  std::size_t size = 0;
  const char* data = elf_rawfile(handle(), &size);
  bytes_ = text_bytes({data, data != nullptr ? size : 0});
  type_ = header.e_type;
  machine_ = header.e_machine;
  is_64_bit_ = header.e_ident[EI_CLASS] == ELFCLASS64;
  read_sections();
  read_segments();
  for (const Note& note : notes_) {
    if (note.owner == "GNU" && note.type == NT_GNU_BUILD_ID) build_id_ = note.content;
  }
}

void ElfFile::read_segments() {
  const bool wants_notes = notes_.empty();
  GElf_Phdr header;
  for (int i = 0; gelf_getphdr(handle(), i, &header) != nullptr; ++i) {
    if (header.p_type == PT_NOTE && wants_notes) {
      read_notes(header.p_offset, header.p_filesz, header.p_align);
    }
    if (header.p_type != PT_LOAD) continue;
    const std::uint64_t size = slice_of(bytes_, header.p_offset, header.p_filesz).size();
    segments_.push_back({.address = header.p_vaddr,
                         .offset = header.p_offset,
                         .size = std::min(size, ~header.p_vaddr),
                         .executable = (header.p_flags & PF_X) != 0});
  }
  std::ranges::stable_sort(segments_, {}, &Segment::address);
}

void ElfFile::read_sections() {
  std::size_t names = 0;
  if (elf_getshdrstrndx(handle(), &names) != 0) return;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(handle(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) break;
    const char* name = elf_strptr(handle(), names, header.sh_name);
    const bool is_stored = header.sh_type != SHT_NOBITS;
    sections_.push_back({.index = elf_ndxscn(section),
                         .name = name != nullptr ? name : "",
                         .type = header.sh_type,
                         .link = header.sh_link,
                         .address = header.sh_addr,
                         .size = header.sh_size,
                         .entry_size = header.sh_entsize,
                         .executable = (header.sh_flags & SHF_EXECINSTR) != 0,
                         .bytes = slice_of(bytes_, header.sh_offset, is_stored * header.sh_size)});
    if (header.sh_type == SHT_NOTE) {
      read_notes(header.sh_offset, header.sh_size, header.sh_addralign);
    }
  }
}

void ElfFile::read_notes(std::uint64_t offset, std::uint64_t size, std::uint64_t alignment) {
  Elf_Data* data = elf_getdata_rawchunk(handle(), static_cast<std::int64_t>(offset), size,
                                        alignment == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
  if (data == nullptr) return;
  const Bytes bytes(static_cast<const std::uint8_t*>(data->d_buf), data->d_size);
  GElf_Nhdr header;
  std::size_t name = 0;
  std::size_t content = 0;
  for (std::size_t at = 0; (at = gelf_getnote(data, at, &header, &name, &content)) != 0;) {
    const std::string_view owner = as_text(slice_of(bytes, name, header.n_namesz));
    notes_.push_back({owner.substr(0, owner.find('\0')), header.n_type,
                      slice_of(bytes, content, header.n_descsz)});
  }
}

const Section* ElfFile::section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? nullptr : &*found;
}

const Segment* ElfFile::segment_at(Address address) const {
  const auto next = std::ranges::upper_bound(segments_, address, {}, &Segment::address);
  if (next == segments_.begin()) return nullptr;
  const Segment& segment = *std::prev(next);
  return address - segment.address < segment.size ? &segment : nullptr;
}

Bytes ElfFile::loaded_at(Address address) const {
  const Segment* segment = segment_at(address);
  if (segment == nullptr) return {};
  return bytes_.subspan(segment->offset, segment->size).subspan(address - segment->address);
}

}  // namespace hwtrace::image
