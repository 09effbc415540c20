#pragma once

#include <string>

namespace hwtrace::test {

// Assembly for a program with no library, made of random pieces that are awkward to translate. It
// prints a hash of its registers, flags, red zone and data, and of the context of each fault.
// Given an argument, it does the same under a fast timer whose handler, `on_timer`, does nothing.
std::string generate_program(unsigned seed, unsigned rounds);

}  // namespace hwtrace::test
