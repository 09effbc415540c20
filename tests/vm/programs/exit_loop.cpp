// Runs a KVM guest through 4096 exits, on a thread that is not the first and has no telling name.
// With a file as its argument, it prints that thread's id after the first exit, waits for a line of
// input, and then passes the file to the stand-in PT driver from that thread.

#include "capture/guest/exit_loop.h"

#include <fstream>
#include <iostream>
#include <thread>

int main(int argc, char** argv) {
  hwtrace::capture::guest::ExitLoop guest;
  std::jthread([&] {
    guest.run([&](unsigned exit) {
      if (exit != 0 || argc < 2) return;
      std::cout << gettid() << '\n' << std::flush;
      std::cin.get();
      std::ofstream("/dev/replay-pt") << std::ifstream(argv[1]).rdbuf();
    });
  });
}
