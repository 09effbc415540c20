#include "base/fail.h"

#include <system_error>

namespace hwtrace {

void fail_with_errno(int error, std::string_view action) {
  fail("{}: {}", action, std::generic_category().message(error));
}

}  // namespace hwtrace
