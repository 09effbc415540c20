#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "image/code.h"

struct Elf;

namespace hwtrace::image {

struct Segment {
  Address address = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;  // of the part that is in the file
  bool executable = false;
};

struct Section {
  std::size_t index = 0;
  std::string_view name;
  std::uint32_t type = 0;
  std::uint32_t link = 0;
  Address address = 0;
  std::uint64_t size = 0;
  std::uint64_t entry_size = 0;
  bool executable = false;
  Bytes bytes;
};

struct Note {
  std::string_view owner;
  std::uint32_t type = 0;
  Bytes content;
};

// An ELF file's headers. As Code, its offsets are those in the file.
class ElfFile final : public Code {
 public:
  // Some runtimes map code from files of other formats. Those have bytes, and nothing else.
  enum class Accept : std::uint8_t { elf, any_format };

  explicit ElfFile(const std::string& path, Accept accept = Accept::elf);
  // `name` is for messages.
  ElfFile(Bytes bytes, const std::string& name)
      : ElfFile({bytes.begin(), bytes.end()}, name, Accept::elf) {}
  ElfFile(std::vector<std::uint8_t> bytes, std::string name, Accept accept);

  Bytes bytes_at(std::uint64_t offset) const override {
    return MemoryCode(bytes_).bytes_at(offset);
  }

  const std::string& name() const { return name_; }
  bool name_is_its_path() const { return copy_.empty(); }
  // libelf and libdw are not safe to use from several threads; all else here is.
  Elf* handle() const { return elf_.get(); }
  std::mutex& libelf_mutex() const { return mutex_; }
  unsigned type() const { return type_; }        // ET_*
  unsigned machine() const { return machine_; }  // EM_*
  bool is_64_bit() const { return is_64_bit_; }
  Bytes build_id() const { return build_id_; }
  std::span<const Segment> segments() const { return segments_; }  // by ascending address
  std::span<const Section> sections() const { return sections_; }
  std::span<const Note> notes() const { return notes_; }

  const Section* section(std::string_view name) const;
  const Segment* segment_at(Address address) const;
  // From `address` to the end of its segment.
  Bytes loaded_at(Address address) const;

 private:
  void read_headers(Accept accept);
  void read_segments();
  void read_sections();
  void read_notes(std::uint64_t offset, std::uint64_t size, std::uint64_t alignment);

  std::string name_;
  std::vector<std::uint8_t> copy_;  // libelf writes to a file in memory
  std::unique_ptr<Elf, int (*)(Elf*)> elf_;
  mutable std::mutex mutex_;
  Bytes bytes_;
  unsigned type_ = 0;
  unsigned machine_ = 0;
  bool is_64_bit_ = false;
  Bytes build_id_;
  std::vector<Segment> segments_;
  std::vector<Section> sections_;
  std::vector<Note> notes_;
};

bool is_elf(Bytes bytes);
void start_libelf();

// A core's memory. Offsets are addresses.
class CoreMemory final : public Code {
 public:
  explicit CoreMemory(std::shared_ptr<const ElfFile> core) : core_(std::move(core)) {}

  Bytes bytes_at(std::uint64_t address) const override { return core_->loaded_at(address); }
  std::string why_missing() const override { return core_->name() + " has no copy of it"; }

 private:
  std::shared_ptr<const ElfFile> core_;
};

}  // namespace hwtrace::image
