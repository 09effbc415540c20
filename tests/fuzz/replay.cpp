#include <cstdio>
#include <vector>

#include "base/mapped_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

int main(int argc, char** argv) {
  for (const char* path : std::span(argv + 1, argv + argc)) {
    std::puts(path);
    // A copy, so that a sanitizer sees a read past its end.
    const auto file = hwtrace::MappedFile::open(path);
    const std::vector<std::uint8_t> input(file->bytes().begin(), file->bytes().end());
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
}
