#include "flow/machine_files.h"

#include "base/paths.h"

namespace hwtrace::flow {
namespace {

// As with perf's --guestmount, each guest may have a folder named after it.
std::string root_of(std::int32_t machine, const CodeOptions& options) {
  if (machine == 0 || options.guest_root.empty()) return machine == 0 ? options.sysroot : "";
  return resolve_under(options.guest_root, std::to_string(machine)).value_or(options.guest_root);
}

image::FileFinder::Places places_of(const MachineFiles& files) {
  image::FileFinder::Places places{.root = files.root,
                                   .root_option = files.id == 0 ? "--sysroot" : "--guest-root",
                                   .is_this_machine = files.id == 0,
                                   .supplied = files.supplied.programs};
  for (const recording::StoredFile& file : files.recording.files) {
    if (file.machine == files.id) places.stored.emplace(file.path, &file.bytes);
  }
  return places;
}

}  // namespace

MachineFiles::MachineFiles(std::int32_t machine, const recording::Recording& of,
                           const SuppliedCode& code)
    : id(machine),
      recording(of),
      supplied(code),
      root(root_of(machine, code.options)),
      finder(places_of(*this)) {
  for (const recording::BuildId& entry : recording.build_ids) {
    if (entry.machine == id || (id != 0 && entry.machine == recording::unknown_guest)) {
      build_ids_[entry.path] = entry.id;
    }
  }
}

Bytes MachineFiles::build_id_of(const recording::FileMapping& mapping) const {
  if (!mapping.build_id.empty()) return mapping.build_id;
  // A kernel's mapping has the name of a symbol after its own: "[kernel.kallsyms]_text".
  const std::string_view path = mapping.path;
  const std::size_t size = path.starts_with('[') ? path.find(']') + 1 : path.size();
  const auto found = build_ids_.find(path.substr(0, size));
  return found == build_ids_.end() ? Bytes{} : found->second;
}

}  // namespace hwtrace::flow
