#include "output/names.h"

#include "output/escape.h"

namespace hwtrace::output {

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
