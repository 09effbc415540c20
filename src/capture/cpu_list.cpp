#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "hwtrace/record.h"

namespace hwtrace {
namespace {

constexpr int max_cpu_count = 8192;

std::string online_cpu_list() {
  std::string list;
  std::getline(std::ifstream("/sys/devices/system/cpu/online"), list);
  return list.empty() ? fmt::format("0-{}", sysconf(_SC_NPROCESSORS_ONLN) - 1) : list;
}

}  // namespace

std::vector<std::int32_t> parse_cpu_list(const std::string& list) {
  std::set<std::int32_t> cpus;
  std::istringstream items((list == "all" ? online_cpu_list() : list) + ',');
  for (std::string item; std::getline(items, item, ',');) {
    int first = -1;
    int last = -1;
    int parsed = 0;
    if (std::sscanf(item.c_str(), "%5d%n-%5d%n", &first, &parsed, &last, &parsed) == 1)
      last = first;
    if (item[parsed] != '\0' || first < 0 || last < first || last >= max_cpu_count) {
      fail_usage("'{}' is not a list of CPUs, such as 0-3,8 or all", list);
    }
    while (first <= last) cpus.insert(first++);
  }
  return {cpus.begin(), cpus.end()};
}

}  // namespace hwtrace
