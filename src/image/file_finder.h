#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/rope.h"
#include "image/elf_file.h"

namespace hwtrace::image {

inline constexpr std::string_view vdso_name = "[vdso]";

// Whether two build ids are the same. Recordings cut them, or pad them with zeros, to 20 bytes.
bool same_build(Bytes recorded, Bytes actual);

// A file as a recording names it.
struct WantedFile {
  std::string path;
  std::vector<std::uint8_t> build_id;  // if it is not empty, only that build will do
  std::int32_t pid = -1;
  // Without a build id, what a loader mapped of it tells some other builds apart; 0 if unknown.
  std::uint64_t code_offset = 0;
  std::uint64_t code_size = 0;
};

// Finds the files that a recording of one machine names.
class FileFinder {
 public:
  struct Places {
    std::string root;                       // empty: this machine's own
    std::string root_option = "--sysroot";  // the option that sets it
    bool is_this_machine = true;            // false: without a root, only a build id identifies
    std::vector<std::shared_ptr<const ElfFile>> supplied;
    std::multimap<std::string_view, const Rope*> stored;  // in the recording, by path
  };

  FileFinder() = default;
  explicit FileFinder(Places places) : places_(std::move(places)) {}

  // Throws an Error that says why it is missing and what supplies it.
  std::shared_ptr<const ElfFile> find_code(const WantedFile& wanted) const;
  // Only in the places where a build id leads; null if it is not there.
  std::shared_ptr<const ElfFile> find_by_build_id(const std::string& path, Bytes build_id,
                                                  std::int32_t pid = -1) const;
  // The separate file with the symbols and DWARF of `file`, recorded as `path`; or null.
  std::shared_ptr<const ElfFile> find_debug_file(const ElfFile& file,
                                                 const std::string& path) const;
  // The file of DWARF that several share, after dwz, or null. `path` may be relative to `user`.
  std::shared_ptr<const ElfFile> find_shared_dwarf(const ElfFile& user, const std::string& path,
                                                   Bytes build_id) const;
  // Whether a library that knows neither roots nor FIFOs may be left to open a recorded path.
  bool is_safe_to_open(const std::string& path) const;
  // Where a recorded path is on this machine, if it exists.
  std::optional<std::string> local_path(const std::string& path) const;
  // The content of a recorded path that is no program, such as a JIT's; empty if there is none.
  // `owner` is set to what keeps the bytes.
  Bytes read_data(const std::string& path, std::shared_ptr<const void>& owner) const;
  // A file in perf's build-id cache, such as "kallsyms"; it may not exist.
  static std::string cached_path(Bytes build_id, std::string_view name);

 private:
  std::shared_ptr<const ElfFile> find_installed_debug_file(Bytes build_id) const;
  std::shared_ptr<const ElfFile> find_at_hand(const std::string& path, Bytes build_id) const;

  Places places_;
};

}  // namespace hwtrace::image
