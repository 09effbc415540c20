#pragma once

#include <map>
#include <string>
#include <vector>

#include "flow/scene.h"

namespace hwtrace::output {

// What a recording holds, as far as it can be told without decoding. Texts are not yet printable.
struct Inventory {
  struct Thread {
    std::int32_t machine = 0;
    std::int32_t pid = -1;
    std::int32_t tid = -1;
    std::string_view comm;
    std::uint64_t trace_bytes = 0;  // of its own streams
  };
  struct Module {
    std::string path;
    std::string build_id;
    std::string problem;  // why its code is missing, and what supplies it
  };

  std::vector<std::pair<std::string_view, std::string>> facts;  // "format", "source"...
  std::uint64_t trace_bytes = 0;
  std::uint64_t losses = 0;
  Nanoseconds first_time = end_of_time;
  Nanoseconds last_time = 0;
  std::map<std::int32_t, std::size_t> guests;  // how many vCPUs each has
  std::vector<Thread> threads;
  std::vector<Module> modules;
  std::vector<std::string> notes;
};

Inventory take_inventory(const flow::Scene& scene, const Selection& selection);

std::string inventory_text(const Inventory& inventory, const recording::Recording& recording,
                           bool all, bool colour);
std::string inventory_json(const Inventory& inventory, const recording::Recording& recording);

}  // namespace hwtrace::output
