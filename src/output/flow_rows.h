#pragma once

#include <memory>

#include "flow/sink.h"
#include "hwtrace/answers.h"
#include "output/text_buffer.h"

namespace hwtrace::output {

// Who runs, and when.
struct Moment {
  const flow::Context* context = nullptr;
  Nanoseconds time = 0;
};

// Text with holes for what depends on the Moment. A hole's `fill` names what goes in it.
struct Template {
  struct Hole {
    std::size_t position = 0;
    std::uint32_t fill = 0;
  };

  TextBuffer text;
  std::vector<Hole> holes;

  void add_hole(std::uint32_t fill) { holes.push_back({text.size(), fill}); }
};

// One way to show the rows of `flow`. Nothing here is called for each hop, so it need not be fast.
class FlowRows {
 public:
  virtual ~FlowRows() = default;

  virtual void describe(const flow::Hop& hop, Template& rows) = 0;
  virtual void describe(const Event& event, const Moment& moment, Template& rows) = 0;

  virtual std::uint32_t fill_count() const = 0;
  virtual void write_fill(std::uint32_t fill, const Moment& moment, TextBuffer& to) = 0;

  // False if a hop's rows depend on the hops before it.
  virtual bool is_cacheable() const { return true; }
};

struct FlowStyle {
  FlowOptions options;
  bool colour = false;
  bool timed = false;
  std::string source_root;
};

std::unique_ptr<FlowRows> make_flow_rows(const FlowStyle& style);

}  // namespace hwtrace::output
