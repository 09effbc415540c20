#include "image/file_finder.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <sys/auxv.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/paths.h"
#include "base/unique_fd.h"
#include "image/module.h"

namespace hwtrace::image {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t recorded_build_id_size = 20;

std::shared_ptr<const ElfFile> try_elf(const std::optional<std::string>& path) {
  try {
    return path && !path->empty() ? std::make_shared<const ElfFile>(*path) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

std::shared_ptr<const ElfFile> try_build(const std::optional<std::string>& path, Bytes build_id) {
  auto file = try_elf(path);
  return file != nullptr && same_build(build_id, file->build_id()) ? file : nullptr;
}

std::string without_deleted_mark(const std::string& path) {
  constexpr std::string_view mark = " (deleted)";
  return path.substr(0, path.size() - (path.ends_with(mark) ? mark.size() : 0));
}

bool has_name_of(const ElfFile& file, const std::string& path) {
  return fs::path(file.name()).filename() == fs::path(without_deleted_mark(path)).filename();
}

std::vector<std::uint8_t> joined_bytes(const Rope& pieces) {
  std::vector<std::uint8_t> bytes(pieces.size());
  pieces.copy(0, bytes);
  return bytes;
}

// Wine and .NET map code from PE files, and Android from inside archives.
bool is_program(Bytes file) {
  return is_elf(file) || as_text(file).starts_with("MZ") || as_text(file).starts_with("PK\3\4");
}

// Why `file` is not the wanted one; empty if it may be.
std::string difference_of(const ElfFile& file, const WantedFile& wanted) {
  if (!wanted.build_id.empty()) {
    if (same_build(wanted.build_id, file.build_id())) return "";
    return fmt::format(
        "{} has {}, but {} was recorded", file.name(),
        file.build_id().empty() ? "no build id" : "build id " + hex_of(file.build_id()),
        hex_of(wanted.build_id));
  }
  // A loader may map a whole file at first, from offset 0. Arm's pages can have 64 KiB.
  const std::uint64_t page = file.machine() == EM_AARCH64 ? 16 * page_size : page_size;
  const auto holds_code = [&](const Segment& segment) {
    return wanted.code_offset >= (segment.offset & ~(page - 1)) &&
           wanted.code_offset + wanted.code_size <= align_up(segment.offset + segment.size, page);
  };
  if (wanted.code_offset == 0 || file.segments().empty() ||
      std::ranges::any_of(file.segments(), holds_code)) {
    return "";
  }
  return fmt::format(
      "{} is another build than the one that ran: it has no segment with the {:#x} bytes at {:#x}",
      file.name(), wanted.code_size, wanted.code_offset);
}

std::shared_ptr<const ElfFile> own_vdso() {
#ifdef __linux__
  if (const auto* start = reinterpret_cast<const std::uint8_t*>(::getauxval(AT_SYSINFO_EHDR))) {
    const auto header = load<Elf64_Ehdr>(start);
    return std::make_shared<const ElfFile>(
        Bytes(start, header.e_shoff + header.e_shnum * header.e_shentsize), std::string(vdso_name));
  }
#endif
  return nullptr;
}

std::string build_id_path(Bytes build_id) { return ".build-id/" + hex_of(build_id).insert(2, "/"); }

// Downloads a file if the user has named servers. The library is loaded only then, since it and
// its TLS stack would double the time that every command takes to start.
std::optional<std::string> ask_debuginfod(const char* request, Bytes build_id) {
  const char* servers = std::getenv(DEBUGINFOD_URLS_ENV_VAR);
  if (servers == nullptr || *servers == '\0') return std::nullopt;
  void* library = ::dlopen(DEBUGINFOD_SONAME, RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  const auto begin =
      reinterpret_cast<decltype(&debuginfod_begin)>(::dlsym(library, "debuginfod_begin"));
  const auto end = reinterpret_cast<decltype(&debuginfod_end)>(::dlsym(library, "debuginfod_end"));
  const auto find =
      reinterpret_cast<decltype(&debuginfod_find_executable)>(::dlsym(library, request));
  const std::unique_ptr<debuginfod_client, decltype(end)> client(begin(), end);
  if (client == nullptr) return std::nullopt;
  char* path = nullptr;
  const UniqueFd fd(find(client.get(), build_id.data(), static_cast<int>(build_id.size()), &path));
  const std::unique_ptr<char, decltype(&std::free)> owner(path, std::free);
  return fd ? std::optional<std::string>(path) : std::nullopt;
}

}  // namespace

bool same_build(Bytes recorded, Bytes actual) {
  const auto significant = [](Bytes id) {
    id = id.first(std::min(id.size(), recorded_build_id_size));
    while (!id.empty() && id.back() == 0) id = id.first(id.size() - 1);
    return id;
  };
  return std::ranges::equal(significant(recorded), significant(actual));
}

std::string FileFinder::cached_path(Bytes build_id, std::string_view name) {
  const char* home = std::getenv("HOME");
  const char* chosen = std::getenv("PERF_BUILDID_DIR");
  if (build_id.empty() || (home == nullptr && chosen == nullptr)) return {};
  return fs::path(chosen != nullptr ? chosen : std::string(home) + "/.debug") /
         build_id_path(build_id) / name;
}

std::optional<std::string> FileFinder::local_path(const std::string& path) const {
  if (!places_.root.empty()) return resolve_under(places_.root, path);
  std::error_code error;
  return fs::exists(path, error) ? std::optional(path) : std::nullopt;
}

std::shared_ptr<const ElfFile> FileFinder::find_by_build_id(const std::string& path, Bytes build_id,
                                                            std::int32_t pid) const {
  for (const char* name : {"elf", "vdso"}) {
    if (auto file = try_build(cached_path(build_id, name), build_id)) return file;
  }
  if (auto own = path == vdso_name ? own_vdso() : nullptr) {
    if (same_build(build_id, own->build_id())) return own;
  }
  if (pid > 0 && places_.root.empty() && places_.is_this_machine) {
    // A process in a container may still be there, with its own view of the files.
    const std::string root = fmt::format("/proc/{}/root", pid);
    if (auto file = try_build(resolve_under(root, path), build_id)) return file;
  }
  return try_build(ask_debuginfod("debuginfod_find_executable", build_id), build_id);
}

std::shared_ptr<const ElfFile> FileFinder::find_at_hand(const std::string& path,
                                                        Bytes build_id) const {
  for (const auto& file : places_.supplied) {
    if (build_id.empty() ? has_name_of(*file, path) : same_build(build_id, file->build_id()))
      return file;
  }
  for (auto [entry, end] = places_.stored.equal_range(path); entry != end; ++entry) {
    auto file = std::make_shared<const ElfFile>(joined_bytes(*entry->second), path,
                                                ElfFile::Accept::any_format);
    if (build_id.empty() || same_build(build_id, file->build_id())) return file;
  }
  return nullptr;
}

std::shared_ptr<const ElfFile> FileFinder::find_code(const WantedFile& wanted) const {
  if (auto file = find_at_hand(wanted.path, wanted.build_id)) return file;
  const std::string path = without_deleted_mark(wanted.path);
  const bool was_deleted = path != wanted.path;
  const bool path_identifies = !was_deleted && (places_.is_this_machine || !places_.root.empty());
  const bool tries_path = path.starts_with('/') && (path_identifies || !wanted.build_id.empty());
  std::string problem = path + (was_deleted ? " was deleted while it ran" : " was not found");
  try {
    if (const auto local = tries_path ? local_path(path) : std::nullopt) {
      auto file = std::make_shared<const ElfFile>(*local, ElfFile::Accept::any_format);
      // A recording must not be able to show a private file as its code.
      if (places_.root.empty() && !is_program(file->bytes_at(0))) fail("{} is not a program", path);
      if (problem = difference_of(*file, wanted); problem.empty()) return file;
    }
  } catch (const Error& error) {
    problem = error.what();
  }
  if (!wanted.build_id.empty()) {
    if (auto file = find_by_build_id(path, wanted.build_id, wanted.pid)) return file;
  }
  if (path == vdso_name) {
    fail("the recording has no copy of the vdso; supply the traced machine's with --elf FILE:BASE");
  }
  for (const auto& file : places_.supplied) {
    if (has_name_of(*file, path)) problem = difference_of(*file, wanted);
  }
  fail("{}; supply the file that ran with --elf FILE or {} DIR", problem, places_.root_option);
}

Bytes FileFinder::read_data(const std::string& path, std::shared_ptr<const void>& owner) const {
  if (const auto [first, end] = places_.stored.equal_range(path); first != end) {
    const auto bytes =
        std::make_shared<const std::vector<std::uint8_t>>(joined_bytes(*std::prev(end)->second));
    owner = bytes;
    return *bytes;
  }
  const auto local =
      places_.is_this_machine || !places_.root.empty() ? local_path(path) : std::nullopt;
  try {
    const auto file = local ? MappedFile::open(*local) : nullptr;
    owner = file;
    return file != nullptr ? file->bytes() : Bytes{};
  } catch (const Error&) {
    return {};
  }
}

bool FileFinder::is_safe_to_open(const std::string& path) const {
  std::error_code error;
  if (!fs::exists(path, error)) return true;
  const auto local = local_path(path);
  return local && fs::is_regular_file(path, error) && fs::equivalent(path, *local, error);
}

std::shared_ptr<const ElfFile> FileFinder::find_installed_debug_file(Bytes build_id) const {
  if (build_id.empty()) return nullptr;
  const std::string packaged = "/usr/lib/debug/" + build_id_path(build_id) + ".debug";
  for (const auto& candidate : {local_path(packaged), std::optional(packaged),
                                std::optional(cached_path(build_id, "debug"))}) {
    if (auto found = try_build(candidate, build_id)) return found;
  }
  return nullptr;
}

std::shared_ptr<const ElfFile> FileFinder::find_shared_dwarf(const ElfFile& user,
                                                             const std::string& path,
                                                             Bytes build_id) const {
  if (auto found = find_installed_debug_file(build_id)) return found;
  std::string_view home = user.name();
  if (user.name_is_its_path() && home.starts_with(places_.root)) {
    home.remove_prefix(places_.root.size());
  }
  if (auto found = try_build(local_path(fs::path(home).parent_path() / path), build_id))
    return found;
  return try_build(ask_debuginfod("debuginfod_find_debuginfo", build_id), build_id);
}

std::shared_ptr<const ElfFile> FileFinder::find_debug_file(const ElfFile& file,
                                                           const std::string& path) const {
  const Bytes build_id = file.build_id();
  if (auto found = find_installed_debug_file(build_id)) return found;
  GElf_Word checksum = 0;
  const char* link = [&] {
    const std::scoped_lock lock(file.libelf_mutex());
    return dwelf_elf_gnu_debuglink(file.handle(), &checksum);
  }();
  if (link != nullptr) {
    const fs::path name = fs::path(link).filename();
    const std::string folder = fs::path(path).parent_path();
    const auto beside = file.name_is_its_path()
                            ? resolve_under(fs::absolute(file.name()).parent_path(), name)
                            : std::nullopt;
    for (const auto& candidate :
         {beside, local_path(folder / name), local_path(folder / (".debug" / name)),
          local_path(("/usr/lib/debug/" + folder) / name)}) {
      auto found = try_build(candidate, build_id);
      if (found == nullptr) continue;
      const Bytes bytes = found->bytes_at(0);
      if (!build_id.empty() || crc32_z(0, bytes.data(), bytes.size()) == checksum) return found;
    }
  }
  if (build_id.empty()) return nullptr;
  return try_build(ask_debuginfod("debuginfod_find_debuginfo", build_id), build_id);
}

}  // namespace hwtrace::image
