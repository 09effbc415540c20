#include "qemu-plugin/linux_tasks.h"

#include <utility>

#include "base/bytes.h"
#include "qemu-plugin/internals.h"

namespace hwtrace::plugin {
namespace {

constexpr std::size_t searched_size = 8192;
// Firmware or a boot loader may switch stacks before the kernel does.
constexpr unsigned max_tries = 1024;
constexpr std::uint64_t ids_of_init = 0x1'00000001;
constexpr std::uint64_t ids_of_kthreadd = 0x2'00000002;

}  // namespace

std::optional<LinuxTasks::Layout> LinuxTasks::learn_layout(std::uint64_t task) {
  const std::lock_guard lock(mutex_);
  if (layout_ || tries_ == max_tries) return layout_;
  ++tries_;
  std::string fields(searched_size, '\0');
  read_physical(task, fields.data(), fields.size());
  const std::size_t name = fields.find("swapper");
  if (name == std::string::npos) return std::nullopt;
  const std::string earlier = std::exchange(last_task_, fields);
  for (std::size_t at = 0; at + 8 <= earlier.size() && !layout_; at += 4) {
    const auto first = load<std::uint64_t>(&earlier[at]);
    const auto second = load<std::uint64_t>(&fields[at]);
    if (std::min(first, second) == ids_of_init && std::max(first, second) == ids_of_kthreadd) {
      layout_ = {at, name};
    }
  }
  return layout_;
}

void LinuxTasks::identify(std::uint64_t task, capture::qemu::ThreadIdentity& thread) {
  const std::optional<Layout> layout = learn_layout(task);
  if (!layout) return;
  read_physical(task + layout->ids, &thread.tid, sizeof thread.tid);
  read_physical(task + layout->ids + sizeof thread.tid, &thread.pid, sizeof thread.pid);
  read_physical(task + layout->name, thread.name.data(), thread.name.size() - 1);
}

}  // namespace hwtrace::plugin
