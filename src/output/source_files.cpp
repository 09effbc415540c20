#include "output/source_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/code.h"
#include "base/bytes.h"
#include "base/paths.h"
#include "hwtrace/output.h"

namespace hwtrace::output {
namespace {

bool is_source_name(std::string_view path) {
  constexpr std::string_view endings =
      ".c.h.cc.cpp.cxx.c++.C.hh.hpp.hxx.H.tcc.ipp.inl.inc.def.cppm.ixx.m.mm.cu.s.S.asm.rs.go.zig"
      ".d.nim.swift.f.F.f90.F90.f95.f03.f08.for.adb.ads.pas.pp.cob.cbl.ml.hs.jl.y.l.pyx.";
  const std::string_view name = analysis::file_name_of(path);
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return path.starts_with("/usr/include/c++/");
  return endings.find(std::string(name.substr(dot)) + '.') != std::string_view::npos;
}

}  // namespace

std::string line_text(const image::SourceLine& line, bool whole_path) {
  return fmt::format("{}:{}", whole_path ? line.file : analysis::file_name_of(line.file),
                     line.line);
}

SourceFiles::File SourceFiles::read(const std::string& path) const {
  const auto local = resolve_under(root_.empty() ? "/" : root_, path);
  if (!local || !is_source_name(*local)) return {};
  File file;
  try {
    file.bytes = MappedFile::open(*local);
  } catch (const Error&) {
    return {};
  }
  for (std::string_view rest = as_text(file.bytes->bytes()); !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    if (line.ends_with('\r')) line.remove_suffix(1);
    file.lines.push_back(line);
  }
  return file;
}

std::span<const std::string_view> SourceFiles::lines_of(std::string_view path) {
  auto found = files_.find(path);
  if (found == files_.end()) found = files_.emplace(path, read(std::string(path))).first;
  return found->second.lines;
}

std::string SourceFiles::text_at(const image::SourceLine& line) {
  const auto lines = lines_of(line.file);
  if (line.line == 0 || line.line > lines.size()) return {};
  std::string text(lines[line.line - 1]);
  std::ranges::replace(text, '\t', ' ');
  text.erase(0, text.find_first_not_of(' '));
  // Source is read, not parsed, so its backslashes stay single.
  text = printable(text);
  for (std::size_t at = 0; (at = text.find("\\\\", at)) != std::string::npos;) text.erase(at++, 1);
  return text;
}

}  // namespace hwtrace::output
