#pragma once

#include <string>
#include <string_view>

#include "hwtrace/output.h"

// Names come from the traced program, and must stay text wherever they go. See also printable().
namespace hwtrace::output {

// As printable(), and also escapes each ASCII character in `separators`.
std::string printable_without(std::string_view name, std::string_view separators);

// The inside of a JSON string. It is also safe inside an HTML script element.
std::string json_escaped(std::string_view text);

}  // namespace hwtrace::output
