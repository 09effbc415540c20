#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "image/module.h"

namespace hwtrace::output {

// "file:number", with the file's whole path or only its name. Not escaped.
std::string line_text(const image::SourceLine& line, bool whole_path);

// As printable(), but tabs become spaces and backslashes stay single.
std::string printable_source(std::string_view line);

// The text of source files. Debug information can name any path, and what is read here ends up in
// pages that people share, so only files with the ending of a programming language are read.
class SourceFiles {
 public:
  // With a `root`, paths are taken to lie below it.
  explicit SourceFiles(std::string root) : root_(std::move(root)) {}

  // Without line ends; none if the file cannot be read.
  std::span<const std::string_view> lines_of(std::string_view path);
  // Printable and without its indentation; empty if it cannot be read.
  std::string text_at(const image::SourceLine& line);

 private:
  struct File {
    std::shared_ptr<const MappedFile> bytes;
    std::vector<std::string_view> lines;
  };

  File read(const std::string& path) const;

  std::string root_;
  std::map<std::string, File, std::less<>> files_;
};

}  // namespace hwtrace::output
