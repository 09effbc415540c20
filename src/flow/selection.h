#pragma once

#include <algorithm>

#include "flow/sink.h"
#include "hwtrace/read_options.h"

namespace hwtrace::flow {

inline bool selects(const Selection& selection, const Context& context) {
  const auto allows = [](const std::vector<std::int32_t>& ids, std::int32_t id) {
    return ids.empty() || std::ranges::contains(ids, id);
  };
  return allows(selection.pids, context.pid) && allows(selection.tids, context.tid) &&
         allows(selection.machines, context.machine) && allows(selection.vcpus, context.vcpu);
}

}  // namespace hwtrace::flow
