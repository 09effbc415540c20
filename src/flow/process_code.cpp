#include "flow/process_code.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "image/symbol_lists.h"
#include "recording/limits.h"

namespace hwtrace::flow {
namespace {

using recording::FileMapping;

constexpr int max_ancestors = 16;

bool is_anonymous(std::string_view path) {
  return (!path.starts_with('/') && path != image::vdso_name) || path.starts_with("//anon") ||
         path.starts_with("/dev/zero") || path.starts_with("/anon_hugepage") ||
         path.starts_with("/SYSV") || path.starts_with("/memfd:");
}

bool is_jitdump(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("jit-") && name.ends_with(".dump");
}

// The file that copied code was mapped from, as when a program patches itself or is deleted.
const ProcessCode::Image::File* file_under(const ProcessCode::Image* image,
                                           const recording::CopiedCode& code) {
  for (int i = 0; image != nullptr && i < max_ancestors; ++i, image = image->parent) {
    const auto next = image->files.upper_bound(code.start);
    if (next == image->files.begin()) continue;
    const auto& [start, file] = *std::prev(next);
    if (code.start - start < file.mapping->size && code.name.starts_with(file.mapping->path))
      return &file;
  }
  return nullptr;
}

}  // namespace

ProcessCode::ProcessCode(const MachineFiles& files)
    : files_(files),
      is_own_recording_(files.recording.note(recording::NoteKind::source) != nullptr),
      copies_generated_code_(std::ranges::any_of(files.recording.changes, [](const auto& change) {
        const auto* code = std::get_if<recording::CopiedCode>(&change.what);
        return code != nullptr && !change.kernel && change.time != 0 && is_anonymous(code->name);
      })) {}

ProcessCode::Image& ProcessCode::start(std::int32_t pid) {
  Image& image = images_.emplace_back(pid);
  files_.supplied.add_to(image.space);
  return image;
}

ProcessCode::Image& ProcessCode::fork(std::int32_t pid, Image& parent, Nanoseconds time) {
  add_jit_code(parent, time);
  Image& child = images_.emplace_back(pid, parent, time);
  if (child.space.depth() > recording::limit::fork_depth) {
    fail("{} is past the limit of {} nested forks that each map code", files_.recording.name,
         recording::limit::fork_depth);
  }
  return child;
}

const image::Module& ProcessCode::generated_module(Image& image, std::string_view name) {
  const image::Module*& module = image.generated[name];
  if (module != nullptr) return *module;
  module = &catalog_.make<image::TableModule>(
      std::string(name), [this, &image](image::SymbolTable& table) {
        std::shared_ptr<const void> owner;
        const Bytes map =
            files_.finder.read_data(fmt::format("/tmp/perf-{}.map", image.pid), owner);
        image::add_perf_map(table.keep(plain_text(map)), table);
        if (image.jitdump == nullptr || !map.empty()) return;
        int rank = 0;
        for (const image::JitLoad& load : image.jitdump->loads) {
          if (!load.code.empty()) table.add({load.start, load.code.size(), load.name}, ++rank);
        }
      });
  return *module;
}

void ProcessCode::map(Image& image, Nanoseconds time, const FileMapping& mapping) {
  add_jit_code(image, time);
  const Address end = mapping.start + mapping.size;
  if (is_jitdump(mapping.path)) return add_jitdump(image, mapping.path);
  if (is_anonymous(mapping.path)) {
    // A runtime's memory is reported anew each time it grows, which must not hide its code.
    if (image.jitdump != nullptr && !copies_generated_code_) return;
    return image.space.map(time, {mapping.start, end, &generated_module(image, mapping.path)});
  }
  const Bytes build_id = files_.build_id_of(mapping);
  // hwtrace notes a build id wherever there is one, and its mappings need not be a loader's.
  const std::uint64_t loaded_offset = is_own_recording_ ? 0 : mapping.offset;
  const image::ElfModule& module =
      catalog_.recorded_file(files_.finder, {std::string(mapping.path),
                                             {build_id.begin(), build_id.end()},
                                             image.pid,
                                             loaded_offset,
                                             mapping.size});
  const std::uint64_t offset = mapping.path == image::vdso_name ? 0 : mapping.offset;
  image.space.map(time, catalog_.file_mapping(module, mapping.start, end, offset));
  image.files[mapping.start] = {&mapping, &module};
}

const image::ElfModule* ProcessCode::vdso_module(Bytes bytes) {
  const auto [entry, is_new] = vdsos_.try_emplace(bytes.data());
  try {
    if (is_new) {
      entry->second = &catalog_.given_file(
          files_.finder,
          std::make_shared<const image::ElfFile>(bytes, std::string(image::vdso_name)));
    }
  } catch (const Error&) {
    return nullptr;
  }
  return entry->second;
}

void ProcessCode::map(Image& image, Nanoseconds time, const recording::CopiedCode& code) {
  add_jit_code(image, time);
  const bool is_vdso = code.name == image::vdso_name && image::is_elf(code.bytes);
  if (const image::ElfModule* vdso = is_vdso ? vdso_module(code.bytes) : nullptr) {
    return image.space.map(
        time, catalog_.file_mapping(*vdso, code.start, code.start + code.bytes.size(), 0));
  }
  const Image::File* file = file_under(&image, code);
  const image::Mapping mapping = catalog_.memory_mapping(
      file != nullptr ? *file->module : generated_module(image, code.name), code.start, code.bytes);
  if (file == nullptr) return image.space.map(time, mapping);
  const std::uint64_t offset = code.start - file->mapping->start + file->mapping->offset;
  image.space.map(time, catalog_.make<image::LazyMapping>(mapping, offset));
}

void ProcessCode::add_jitdump(Image& image, std::string_view path) {
  const image::Jitdump*& dump = jitdumps_[path];
  // A dump is one process's, however often it is mapped.
  if (dump != nullptr) return;
  image.jitdump = dump = &catalog_.make<image::Jitdump>(
      image::read_jitdump(catalog_.keep_data(files_.finder, std::string(path))));
  if (dump->loads.empty()) image.jitdump = nullptr;
  if (copies_generated_code_) return;
  const auto& unplaced = catalog_.make<image::MissingCode>(fmt::format(
      "{} has several functions for that address, and times of another clock than the trace's; "
      "run the program with JITDUMP_USE_ARCH_TIMESTAMP=1",
      path));
  // A module holds one function for each address, so a new one begins where addresses are reused.
  std::vector<image::Symbol>* symbols = nullptr;
  const image::Module* module = nullptr;
  std::map<Address, Address> recent;  // ends, by start
  std::map<Address, Address> ever;
  const auto overlaps = [](const auto& ranges, const image::Mapping& mapping) {
    const auto next = ranges.lower_bound(mapping.end);
    return next != ranges.begin() && std::prev(next)->second > mapping.start;
  };
  for (const image::JitLoad& load : dump->loads) {
    if (load.code.empty()) continue;
    image::Mapping mapping{load.start, load.start + load.code.size()};
    if (module == nullptr || overlaps(recent, mapping)) {
      recent.clear();
      symbols = &catalog_.make<std::vector<image::Symbol>>();
      module = &catalog_.make<image::TableModule>("[jit]", [symbols](image::SymbolTable& table) {
        for (const image::Symbol& symbol : *symbols) table.add(symbol);
      });
    }
    symbols->push_back({load.start, load.code.size(), load.name});
    mapping = catalog_.memory_mapping(*module, load.start, load.code);
    if (!dump->times_are_ticks && overlaps(ever, mapping)) mapping.code = &unplaced;
    recent[mapping.start] = mapping.end;
    ever[mapping.start] = std::max(ever[mapping.start], mapping.end);
    const Nanoseconds time =
        dump->times_are_ticks ? files_.recording.rate.to_nanoseconds(load.time) : 0;
    image.jit_steps.emplace_back(time, &catalog_.make<image::LazyMapping>(mapping));
  }
  std::ranges::stable_sort(image.jit_steps, {}, [](const auto& step) { return step.first; });
  std::ranges::reverse(image.jit_steps);
}

void ProcessCode::add_jit_code(Image& image, Nanoseconds until) {
  for (auto& steps = image.jit_steps; !steps.empty() && steps.back().first <= until;
       steps.pop_back()) {
    image.space.map(steps.back().first, *steps.back().second);
  }
}

void ProcessCode::finish() {
  for (Image& image : images_) add_jit_code(image, end_of_time);
}

}  // namespace hwtrace::flow
