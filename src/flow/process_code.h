#pragma once

#include <deque>
#include <map>

#include "flow/machine_files.h"
#include "image/jitdump.h"

namespace hwtrace::flow {

// Builds the address spaces of one machine's processes from their mappings, in time order.
class ProcessCode {
 public:
  // One program in one process.
  struct Image {
    struct File {
      const recording::FileMapping* mapping = nullptr;
      const image::ElfModule* module = nullptr;
    };

    explicit Image(std::int32_t process) : pid(process) {}
    Image(std::int32_t process, const Image& from, Nanoseconds time)
        : pid(process), parent(&from), space(from.space, time) {}

    std::int32_t pid;
    const Image* parent = nullptr;
    image::AddressSpace space;
    std::map<Address, File> files;                               // the latest at each start
    std::map<std::string_view, const image::Module*> generated;  // by the name of the memory
    const image::Jitdump* jitdump = nullptr;
    std::vector<std::pair<Nanoseconds, const image::LazyMapping*>> jit_steps;  // yet to be mapped
  };

  explicit ProcessCode(const MachineFiles& files);

  Image& start(std::int32_t pid);
  Image& fork(std::int32_t pid, Image& parent, Nanoseconds time);
  void map(Image& image, Nanoseconds time, const recording::FileMapping& mapping);
  void map(Image& image, Nanoseconds time, const recording::CopiedCode& code);
  void finish();

  std::span<const image::Module* const> modules() const { return catalog_.modules(); }

 private:
  const image::Module& generated_module(Image& image, std::string_view name);
  const image::ElfModule* vdso_module(Bytes bytes);
  void add_jitdump(Image& image, std::string_view path);
  static void add_jit_code(Image& image, Nanoseconds until);

  const MachineFiles& files_;
  bool is_own_recording_;
  image::Catalog catalog_;
  std::deque<Image> images_;
  std::map<const std::uint8_t*, const image::ElfModule*> vdsos_;
  std::map<std::string_view, const image::Jitdump*> jitdumps_;
  bool copies_generated_code_ = false;  // then a jitdump adds only names
};

}  // namespace hwtrace::flow
