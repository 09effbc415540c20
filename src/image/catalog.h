#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "image/address_space.h"
#include "image/elf_module.h"
#include "image/file_finder.h"

namespace hwtrace::image {

// Owns the modules, code and mappings of one recording, so that address spaces can share them.
class Catalog {
 public:
  template <typename T, typename... Args>
  T& make(Args&&... args) {
    auto made = std::make_shared<T>(std::forward<Args>(args)...);
    if constexpr (std::is_base_of_v<Module, T>) modules_.push_back(made.get());
    owned_.push_back(made);
    return *made;
  }

  std::span<const Module* const> modules() const { return modules_; }

  // The one module for a recorded file. `finder` must outlive this.
  const ElfModule& recorded_file(const FileFinder& finder, const WantedFile& wanted);
  const ElfModule& given_file(const FileFinder& finder, std::shared_ptr<const ElfFile> file);
  // The one mapping of this part of a file at this address.
  const LazyMapping& file_mapping(const ElfModule& module, Address start, Address end,
                                  std::uint64_t offset);

  // Code that has no file, at its run-time address.
  Mapping memory_mapping(const Module& module, Address start, Bytes bytes);
  Bytes keep_file(const std::string& path);
  // FileFinder::read_data(), kept as long as this lives.
  Bytes keep_data(const FileFinder& finder, const std::string& path);

  // Maps an executable's or library's code, moved by `bias`; or all of a core's memory.
  void place(const ElfModule& module, Address bias, AddressSpace& space);

 private:
  std::vector<std::shared_ptr<const void>> owned_;
  std::vector<const Module*> modules_;
  std::map<std::tuple<const FileFinder*, std::string, std::string>, const ElfModule*> files_;
  std::map<std::tuple<const Module*, Address, Address, std::uint64_t>, LazyMapping> mappings_;
};

}  // namespace hwtrace::image
