#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "base/unique_fd.h"

namespace hwtrace {

// Both ends close at exec.
std::pair<UniqueFd, UniqueFd> socket_pair();
// read(), tried again after a signal.
ssize_t receive(int descriptor, void* to, std::size_t size);

struct HelperProcess {
  pid_t pid = -1;
  UniqueFd channel;  // the helper reads its end until this one closes
};

// Forks a process that is not this one's child, so that no wait here ever sees it. It starts with
// all signals blocked, has only its end of the channel and `keep` open, and exits after `work`.
HelperProcess start_helper(const std::function<void(int channel)>& work,
                           std::vector<int> keep = {});

}  // namespace hwtrace
