#include "capture/guardian.h"

#include <sys/socket.h>

namespace hwtrace::capture {

Guardian::Guardian(const std::function<void()>& rescue, const std::vector<int>& keep)
    : process_(start_helper(
          [&rescue](int lifeline) {
            setsid();
            char dismissed = 0;
            send(lifeline, &dismissed, 1, MSG_NOSIGNAL);
            if (receive(lifeline, &dismissed, 1) != 1) rescue();
          },
          keep)) {
  // Until it has left our process group, a signal to the group would kill it with us.
  char ready = 0;
  receive(process_.channel.get(), &ready, 1);
}

Guardian::~Guardian() { send(process_.channel.get(), "", 1, MSG_NOSIGNAL); }

}  // namespace hwtrace::capture
