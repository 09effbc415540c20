#include "flow/kernel_code.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/paths.h"
#include "base/text.h"
#include "image/elf_symbols.h"
#include "image/live_kernel.h"

namespace hwtrace::flow {
namespace {

using recording::Change;
using recording::FileMapping;

bool is_kernel_text(const FileMapping& mapping) {
  return mapping.path.starts_with("[kernel.kallsyms") ||
         mapping.path.starts_with("[guest.kernel.kallsyms");
}

const FileMapping* kernel_text_in(std::span<const Change* const> changes) {
  for (const Change* change : changes) {
    const auto* mapping = std::get_if<FileMapping>(&change->what);
    if (mapping != nullptr && is_kernel_text(*mapping)) return mapping;
  }
  return nullptr;
}

// The symbol whose address the mapping's offset holds: "_text" in "[kernel.kallsyms]_text".
std::string_view anchor_of(const FileMapping& text) {
  return text.path.substr(text.path.find(']') + 1);
}

std::string text_of_file(const std::optional<std::string>& path) {
  try {
    return path ? plain_text(MappedFile::open(*path)->bytes()) : "";
  } catch (const Error&) {
    return "";
  }
}

std::shared_ptr<const image::ElfFile> elf_if_any(const std::optional<std::string>& path) {
  try {
    return path ? std::make_shared<const image::ElfFile>(*path) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

recording::MachineFacts facts_of(const MachineFiles& files) {
  const auto found = files.recording.machines.find(files.id);
  return found != files.recording.machines.end() ? found->second : recording::MachineFacts{};
}

std::optional<std::string> file_under(const std::string& folder, const std::string& name) {
  return folder.empty() ? std::nullopt : resolve_under(folder, name);
}

}  // namespace

KernelCode::KernelCode(const MachineFiles& files, std::span<const Change* const> changes)
    : files_(files) {
  files.supplied.add_to(space_);
  const FileMapping* text = kernel_text_in(changes);
  kallsyms_text_ = read_kallsyms(text);
  kallsyms_ = image::Kallsyms(kallsyms_text_);
  const auto vmlinux = find_vmlinux(text);
  if (vmlinux != nullptr) vmlinux_ = &catalog_.given_file(files.finder, vmlinux);
  find_core();
  has_copies_ = std::ranges::any_of(changes, [](const Change* change) {
    return std::holds_alternative<recording::CopiedCode>(change->what);
  });
  whole_ = &module_of(files.id == 0 ? "[kernel]" : "[guest.kernel]", 0, ~Address{0});
  if (text != nullptr) {
    map_layout(0, {text->start, text->start + text->size, whole_, 0, memory_, text->start});
  }
  for (const auto& core : cores_) {
    const auto& memory = catalog_.make<image::CoreMemory>(core);
    const bool is_bare = kallsyms_.empty() && text == nullptr;
    const image::Module* module =
        is_bare ? &catalog_.make<image::TableModule>(core->name()) : whole_;
    for (const image::Segment& segment : core->segments()) {
      map_layout(0, {segment.address, segment.address + segment.size, module, 0, &memory,
                     segment.address});
    }
  }
  if (vmlinux_ != nullptr) map_vmlinux(text);
  map_over_time(changes);
  is_known_ = !changes.empty() || !cores_.empty() || vmlinux_ != nullptr;
}

std::string KernelCode::read_kallsyms(const FileMapping* text) {
  const CodeOptions& options = files_.supplied.options;
  const std::string& given = files_.id == 0 ? options.kallsyms : options.guest_kallsyms;
  if (!given.empty()) return text_of_file(given);
  std::string found;
  for (const recording::Note& note : files_.recording.notes) {
    if (note.kind == recording::NoteKind::kallsyms && note.task.machine == files_.id)
      found += note.text;
  }
  if (found.empty()) found = text_of_file(file_under(facts_of(files_).kernel_folder, "kallsyms"));
  if (found.empty()) found = text_of_file(file_under(files_.root, "proc/kallsyms"));
  if (!found.empty() || text == nullptr) return found;
  // These may be of another boot of the same kernel, at another address.
  const auto is_same_boot = [&] {
    return image::Kallsyms(found).address_of(anchor_of(*text)) == text->offset;
  };
  const Bytes build_id = files_.build_id_of(*text);
  if (files_.id == 0 && files_.root.empty()) found = image::live_kallsyms(build_id);
  if (is_same_boot()) {
    live_memory_ = image::live_kernel_memory();
    return found;
  }
  found = text_of_file(image::FileFinder::cached_path(build_id, "kallsyms"));
  return is_same_boot() ? found : "";
}

void KernelCode::find_core() {
  auto own = elf_if_any(file_under(facts_of(files_).kernel_folder, "kcore"));
  if (own == nullptr) own = elf_if_any(file_under(files_.root, "proc/kcore"));
  if (own != nullptr) cores_ = {own};
  if (own == nullptr || files_.id == 0) {
    cores_.append_range(files_.supplied.kernel_cores);
  }
  memory_ = cores_.empty() ? live_memory_.get() : &catalog_.make<image::CoreMemory>(cores_.back());
  if (memory_ != nullptr) return;
  memory_ = &catalog_.make<image::MissingCode>(fmt::format(
      "{}; supply it with --elf VMLINUX or --elf KCORE, or record with 'perf record --kcore'",
      vmlinux_ != nullptr         ? "the code of kernel modules and BPF programs is not in vmlinux"
      : !vmlinux_problem_.empty() ? vmlinux_problem_
      : files_.id == 0            ? "the recording holds no kernel code"
                                  : "the recording holds no code of the guest's kernel"));
}

std::shared_ptr<const image::ElfFile> KernelCode::find_vmlinux(const FileMapping* text) {
  const Bytes build_id = text != nullptr ? files_.build_id_of(*text) : Bytes{};
  for (const auto& file : files_.supplied.kernels) {
    if (build_id.empty() || image::same_build(build_id, file->build_id())) return file;
    vmlinux_problem_ = fmt::format("{} has build id {}, but {} was recorded", file->name(),
                                   image::hex_of(file->build_id()), image::hex_of(build_id));
  }
  if (build_id.empty()) return elf_if_any(file_under(files_.root, "vmlinux"));
  const std::string_view release = facts_of(files_).os_release;
  for (const std::string& path :
       {fmt::format("/usr/lib/debug/boot/vmlinux-{}", release),
        fmt::format("/boot/vmlinux-{}", release),
        fmt::format("/usr/lib/debug/lib/modules/{}/vmlinux", release),
        fmt::format("/lib/modules/{}/build/vmlinux", release), std::string("/vmlinux")}) {
    auto file = elf_if_any(files_.finder.local_path(path));
    if (file != nullptr && image::same_build(build_id, file->build_id())) return file;
  }
  return files_.finder.find_by_build_id("vmlinux", build_id);
}

// KASLR moves the whole image by one offset, which any one symbol shows.
void KernelCode::map_vmlinux(const FileMapping* text) {
  const image::ElfFile& file = *vmlinux_->file();
  const bool is_anchored = text != nullptr && text->offset != 0 && !anchor_of(*text).empty();
  const std::string_view anchor = is_anchored ? anchor_of(*text) : "_stext";
  const auto running = is_anchored ? text->offset : kallsyms_.address_of(anchor);
  auto linked = image::symbol_value(file, anchor);
  if (const image::Section* section = file.section(".text"); !linked && section != nullptr) {
    linked = section->address;
  }
  if (running && linked) vmlinux_bias_ = *running - *linked;
  // A vmlinux taken out of a compressed image has no symbols.
  const bool has_names = file.section(".symtab") != nullptr || kallsyms_.empty();
  for (const image::Segment& segment : file.segments()) {
    if (!segment.executable) continue;
    const Address start = segment.address + vmlinux_bias_;
    const bool is_live = !memory_->bytes_at(start).empty();
    map_layout(0, {.start = start,
                   .end = start + segment.size,
                   .module = has_names ? vmlinux_ : whole_,
                   .bias = has_names ? vmlinux_bias_ : 0,
                   .code = is_live ? memory_ : vmlinux_,
                   .offset = is_live ? start : segment.offset});
  }
}

void KernelCode::map_layout(Nanoseconds time, const image::Mapping& mapping) {
  const auto& shared = catalog_.make<image::LazyMapping>(mapping);
  layout_.map(time, shared);
  space_.map(time, shared);
}

const image::Module& KernelCode::module_of(std::string name, Address start, Address end) {
  auto& module = catalog_.make<image::TableModule>(
      std::move(name),
      [this, start, end](image::SymbolTable& table) { kallsyms_.fill(table, start, end); });
  const bool has_code = has_copies_ || !cores_.empty() || live_memory_ != nullptr ||
                        (start == 0 && vmlinux_ != nullptr);
  if (!has_code) module.set_problem(memory_->why_missing());
  return module;
}

// A .ko file is not used: its calls and jumps are not yet relocated.
std::optional<image::Mapping> KernelCode::layout_of(const Change& change) {
  if (const auto* file = std::get_if<FileMapping>(&change.what);
      file != nullptr && !is_kernel_text(*file)) {
    const Address end = file->start + file->size;
    return image::Mapping{
        file->start, end,     &module_of(std::string(file->path), file->start, end),
        0,           memory_, file->start};
  }
  const auto* symbol = std::get_if<recording::KernelSymbol>(&change.what);
  if (symbol == nullptr || symbol->removed) return std::nullopt;
  const auto& module = catalog_.make<image::TableModule>(
      symbol->is_bpf ? "[bpf]" : "[trampoline]", [symbol](image::SymbolTable& table) {
        table.add({symbol->start, symbol->size, symbol->name});
      });
  return image::Mapping{symbol->start, symbol->start + symbol->size, &module, 0, memory_,
                        symbol->start};
}

void KernelCode::map_bytes(Nanoseconds time, Address start, Bytes bytes) {
  while (!bytes.empty()) {
    const auto [under, end] = layout_.find(start, time);
    const std::size_t size = std::min<std::uint64_t>(bytes.size(), end - start);
    if (size == 0) return;
    image::Mapping mapping = catalog_.memory_mapping(under != nullptr ? *under->module : *whole_,
                                                     start, bytes.first(size));
    if (under != nullptr) mapping.bias = under->bias;
    space_.map(time, mapping);
    start += size;
    bytes = bytes.subspan(size);
  }
}

void KernelCode::map_over_time(std::span<const Change* const> changes) {
  // A copy of memory shows only the last program that had an address, if that is still loaded.
  const auto& unloaded = catalog_.make<image::MissingCode>(
      "the kernel dropped this code before its memory was copied; supply it with --raw FILE:ADDR");
  const recording::MachineFacts facts = facts_of(files_);
  std::vector<const image::LazyMapping*> layouts(changes.size());
  std::set<Address> removed;
  std::set<Address> seen;
  for (std::size_t i = changes.size(); i-- > 0;) {
    const auto* symbol = std::get_if<recording::KernelSymbol>(&changes[i]->what);
    if (symbol != nullptr && symbol->removed) removed.insert(symbol->start);
    auto mapping = layout_of(*changes[i]);
    if (!mapping) continue;
    const auto saved = facts.bpf_code.find(mapping->start);
    if (symbol != nullptr && seen.insert(symbol->start).second && saved != facts.bpf_code.end()) {
      mapping = catalog_.memory_mapping(*mapping->module, mapping->start, saved->second);
    } else if (symbol != nullptr && removed.contains(symbol->start)) {
      mapping->code = &unloaded;
    }
    layouts[i] = &catalog_.make<image::LazyMapping>(*mapping);
  }
  for (std::size_t i = 0; i < changes.size(); ++i) {
    if (layouts[i] != nullptr) layout_.map(changes[i]->time, *layouts[i]);
  }
  const auto apply = [&](std::size_t i) {
    const Change& change = *changes[i];
    if (layouts[i] != nullptr) space_.map(change.time, *layouts[i]);
    if (const auto* copy = std::get_if<recording::CopiedCode>(&change.what)) {
      map_bytes(change.time, copy->start, copy->bytes);
    } else if (const auto* poke = std::get_if<recording::TextPoke>(&change.what)) {
      map_bytes(change.time, poke->start, poke->new_bytes);
    }
  };
  std::size_t next = 0;
  for (; next < changes.size() && changes[next]->time == 0; ++next) apply(next);
  // Memory may have been copied after the patches, so they are undone for the time before.
  for (std::size_t i = changes.size(); i-- > next;) {
    const auto* poke = std::get_if<recording::TextPoke>(&changes[i]->what);
    if (poke != nullptr) map_bytes(0, poke->start, poke->old_bytes);
  }
  for (; next < changes.size(); ++next) apply(next);
}

std::optional<Address> KernelCode::address_of(std::string_view name) const {
  if (const auto listed = kallsyms_.address_of(name)) return listed;
  const auto linked =
      vmlinux_ != nullptr ? image::symbol_value(*vmlinux_->file(), name) : std::nullopt;
  return linked ? std::optional(*linked + vmlinux_bias_) : std::nullopt;
}

}  // namespace hwtrace::flow
