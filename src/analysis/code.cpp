#include "analysis/code.h"

#include <algorithm>

#include "base/fail.h"
#include "hwtrace/output.h"

namespace hwtrace::analysis {

std::string_view name_of(BranchKind kind) {
  switch (kind) {
    case BranchKind::none:
      return "none";
    case BranchKind::conditional:
      return "conditional";
    case BranchKind::jump:
      return "jump";
    case BranchKind::indirect_jump:
      return "indirect_jump";
    case BranchKind::call:
      return "call";
    case BranchKind::indirect_call:
      return "indirect_call";
    case BranchKind::ret:
      return "return";
    case BranchKind::syscall:
      return "syscall";
    case BranchKind::far_call:
      return "far_call";
    case BranchKind::far_jump:
      return "far_jump";
    case BranchKind::far_return:
      return "far_return";
    case BranchKind::vm_entry:
      return "vm_entry";
  }
  return "unknown";
}

std::string thread_name(const flow::Context& context) {
  const std::string machine = context.machine != 0 ? fmt::format("vm {}: ", context.machine) : "";
  if (context.tid > 0) {
    const std::string tid = context.tid != context.pid ? fmt::format(", tid {}", context.tid) : "";
    return fmt::format("{}{} (pid {}{})", machine, context.comm.empty() ? "thread" : context.comm,
                       context.pid, tid);
  }
  const std::string idle = context.tid == 0 ? "idle " : "";
  if (context.vcpu != -1) return fmt::format("{}{}vcpu {}", machine, idle, context.vcpu);
  if (context.cpu != -1) return fmt::format("{}{}cpu {}", machine, idle, context.cpu);
  return machine + "unknown thread";
}

bool is_system_library(std::string_view path) {
  const bool is_library = file_name_of(path).contains(".so");
  return is_library && (path.starts_with("/usr/lib") || path.starts_with("/lib"));
}

bool is_system_module(std::string_view path) {
  return path.starts_with('[') || path.starts_with("//") || is_system_library(path);
}

bool names_module(std::string_view name, std::string_view path) {
  const std::string_view file = file_name_of(path);
  if (name.starts_with("./")) name.remove_prefix(2);
  if (name == path || name == file || path.ends_with("/" + std::string(name))) return true;
  return file.starts_with(name) && file.contains(".so") &&
         (file[name.size()] == '.' || file[name.size()] == '-');
}

void fail_for_module(std::string_view name) {
  fail_usage("--module: nothing ran in '{}'; 'hwtrace coverage' lists the modules",
             printable(name));
}

bool selects_module(std::span<const std::string> names, std::string_view path) {
  return names.empty() ||
         std::ranges::any_of(names, [&](const auto& name) { return names_module(name, path); });
}

std::vector<std::uint8_t> read_code(const image::Mapping& mapping, Address address,
                                    std::size_t size) {
  std::vector<std::uint8_t> code;
  while (code.size() < size && address >= mapping.start && address < mapping.end) {
    Bytes part = mapping.code_at(address);
    if (part.empty()) break;
    part = part.first(std::min(part.size(), size - code.size()));
    code.append_range(part);
    address += part.size();
  }
  return code;
}

}  // namespace hwtrace::analysis
