#include "output/names.h"

#include <fmt/core.h>

#include "output/escape.h"

namespace hwtrace::output {

std::string thread_title(const flow::Context& context) {
  const std::string machine = context.machine != 0 ? fmt::format("vm {}: ", context.machine) : "";
  if (context.tid > 0) {
    const std::string tid = context.tid != context.pid ? fmt::format(", tid {}", context.tid) : "";
    return fmt::format("{}{} (pid {}{})", machine,
                       context.comm.empty() ? "thread" : printable(context.comm), context.pid, tid);
  }
  const std::string idle = context.tid == 0 ? "idle " : "";
  if (context.vcpu != -1) return fmt::format("{}{}vcpu {}", machine, idle, context.vcpu);
  if (context.cpu != -1) return fmt::format("{}{}cpu {}", machine, idle, context.cpu);
  return machine + "unknown thread";
}

std::string frame_name(std::string_view name) { return printable_without(name, ";"); }

std::vector<std::string_view> traits_of(std::uint8_t flags, analysis::Ending ending) {
  std::vector<std::string_view> traits;
  if ((flags & analysis::tail_call) != 0) traits.emplace_back("tail");
  if ((flags & analysis::interrupting) != 0) traits.emplace_back("handler");
  if ((flags & analysis::inlined_call) != 0) traits.emplace_back("inlined");
  if ((flags & analysis::uncertain) != 0) traits.emplace_back("uncertain");
  if ((flags & analysis::entry_unseen) != 0) traits.emplace_back("entry-unseen");
  if (ending == analysis::Ending::unwound) traits.emplace_back("unwound");
  if (ending == analysis::Ending::unseen) traits.emplace_back("unfinished");
  return traits;
}

}  // namespace hwtrace::output
