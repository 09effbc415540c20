#include "output/source_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/code.h"
#include "base/bytes.h"
#include "base/paths.h"
#include "base/text.h"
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
  return endings.contains(std::string(name.substr(dot)) + '.');
}

}  // namespace

std::string line_text(const image::SourceLine& line, bool whole_path) {
  return fmt::format("{}:{}", whole_path ? line.file : analysis::file_name_of(line.file),
                     line.line);
}

std::string printable_source(std::string_view line) {
  constexpr std::size_t tab_width = 8;
  std::string text;
  for (;;) {
    const std::size_t stop = line.find_first_of("\t\\");
    text += printable(line.substr(0, stop));
    if (stop == std::string_view::npos) return text;
    text.append(line[stop] == '\t' ? std::string(tab_width - text.size() % tab_width, ' ') : "\\");
    line.remove_prefix(stop + 1);
  }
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
    std::string_view line = take_line(rest);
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
  std::string text = printable_source(lines[line.line - 1]);
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace hwtrace::output
