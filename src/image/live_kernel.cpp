#include "image/live_kernel.h"

#include <fcntl.h>
#include <gelf.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/bytes.h"
#include "base/unique_fd.h"
#include "image/elf_file.h"

namespace hwtrace::image {
namespace {

std::string pseudo_file_text(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return std::move(text).str();
}

}  // namespace

std::string live_kallsyms(Bytes build_id) {
  const bool is_running =
      !build_id.empty() && pseudo_file_text("/sys/kernel/notes").contains(as_text(build_id));
  return is_running ? pseudo_file_text("/proc/kallsyms") : "";
}

// It is as large as the address space and cannot be mapped, so it is no ElfFile.
std::shared_ptr<const Code> live_kernel_memory() {
  const auto core = std::make_shared<const UniqueFd>(::open("/proc/kcore", O_RDONLY | O_CLOEXEC));
  start_libelf();
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(core->get(), ELF_C_READ, nullptr),
                                                elf_end);
  std::vector<Segment> windows;
  GElf_Phdr header;
  for (int i = 0; gelf_getphdr(elf.get(), i, &header) != nullptr; ++i) {
    if (header.p_type == PT_LOAD)
      windows.push_back({header.p_vaddr, header.p_offset, header.p_filesz});
  }
  if (windows.empty()) return nullptr;
  return std::make_shared<const CallbackCode>([core, windows](Address address,
                                                              std::span<std::uint8_t> to) {
    const auto window = std::ranges::find_if(
        windows, [&](const Segment& segment) { return address - segment.address < segment.size; });
    if (window == windows.end()) return std::size_t{0};
    const auto offset = static_cast<off_t>(window->offset + (address - window->address));
    return static_cast<std::size_t>(
        std::max<ssize_t>(::pread(core->get(), to.data(), to.size(), offset), 0));
  });
}

}  // namespace hwtrace::image
