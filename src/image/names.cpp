#define HAVE_DECL_BASENAME 1
#include <fmt/core.h>
#include <libiberty/demangle.h>

#include <algorithm>
#include <cstdlib>

#include "image/module.h"

namespace hwtrace::image {
namespace {

// The demanglers recurse, and their output can grow much faster than their input.
constexpr std::size_t max_mangled_size = 4096;
constexpr std::size_t max_demangled_size = 16384;

struct NameIsFull {};

// Stops the demangler by throwing, since a short name can stand for years of output.
void append_demangled(const char* text, std::size_t size, void* to) {
  auto& name = *static_cast<std::string*>(to);
  name.append(text, std::min(size, max_demangled_size - name.size()));
  if (name.size() == max_demangled_size) throw NameIsFull();
}

}  // namespace

std::string_view without_clone_suffix(std::string_view name) {
  std::size_t end = name.size();
  for (const std::string_view suffix :
       {".cold", ".isra", ".constprop", ".part", ".lto_priv", ".localalias", ".llvm", ".__uniq",
        ".specialized", ".__part"}) {
    for (std::size_t at = name.find(suffix, 1); at < end; at = name.find(suffix, at + 1)) {
      const std::string_view rest = name.substr(at + suffix.size(), 2);
      if (rest.empty() || rest[0] == '.') end = at;
    }
  }
  return name.substr(0, end);
}

std::string demangle(std::string_view linkage_name) {
  if ((!linkage_name.starts_with("_Z") && !linkage_name.starts_with("_R")) ||
      linkage_name.size() > max_mangled_size) {
    return std::string(linkage_name);
  }
  const std::string stem(without_clone_suffix(linkage_name.substr(0, linkage_name.find('@'))));
  // Rust's older names are also valid C++ names, so it goes first.
  for (const auto demangler : {rust_demangle_callback, cplus_demangle_v3_callback}) {
    std::string name;
    try {
      if (demangler(stem.c_str(), DMGL_ANSI, append_demangled, &name) == 0) continue;
    } catch (const NameIsFull&) {
      return name;
    }
    return name.append(linkage_name.substr(stem.size()));
  }
  return std::string(linkage_name);
}

std::string hex_of(Bytes build_id) {
  std::string text;
  for (const std::uint8_t byte : build_id) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace hwtrace::image
