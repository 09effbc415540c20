#pragma once

#include <string>

#include "analysis/code.h"
#include "analysis/stack.h"
#include "output/text_buffer.h"

// Printable names of threads, functions and calls.
namespace hwtrace::output {

inline std::string thread_title(const flow::Context& context) {
  return printable(analysis::thread_name(context));
}

// With ';' escaped, for stacks that are joined by it.
std::string frame_name(std::string_view name);

// What sets a call apart, such as {"tail", "unwound"}.
std::vector<std::string_view> traits_of(std::uint8_t flags, analysis::Ending ending);

// Text for each function, made once and fit for put_padded().
class FunctionTexts {
 public:
  explicit FunctionTexts(std::function<std::string(const analysis::Function&)> make)
      : make_(std::move(make)) {}

  // It lasts until the next call.
  std::string_view of(const analysis::Function& function) {
    const bool is_known = function.id < spans_.size() && spans_[function.id].size != 0;
    const Span span = is_known ? spans_[function.id] : learn(function);
    return {texts_.view().data() + span.offset, span.size};
  }

  void add(const analysis::Function& function, TextBuffer& to) {
    const std::string_view text = of(function);
    to.end_at(put_padded(to.room(text.size()), text.data(), text.size()));
  }

 private:
  struct Span {
    std::size_t offset = 0;
    std::size_t size = 0;
  };

  [[gnu::noinline]] Span learn(const analysis::Function& function) {
    const std::string text = make_(function);
    texts_.add(text);
    return analysis::entry_for(spans_, function.id) = {texts_.size() - text.size(), text.size()};
  }

  std::function<std::string(const analysis::Function&)> make_;
  std::vector<Span> spans_;
  TextBuffer texts_;
};

}  // namespace hwtrace::output
