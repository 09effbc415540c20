#include "capture/ptrace/injector.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/ptrace/start.h"

namespace hwtrace::capture {
namespace {

constexpr int read_its_byte = 42;

// Spare code, as the end of the vdso is.
extern "C" void injector_test_spare();
asm(".text; .balign 4096; injector_test_spare: .fill 4096, 1, 0");

[[noreturn]] void read_one_byte(int ready, int input) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  char byte = 0;
  const bool got = write(ready, "", 1) == 1 && read(input, &byte, 1) == 1;
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, nullptr, &blocked);
  _exit(got && !sigismember(&blocked, SIGTERM) ? byte : 1);
}

[[noreturn]] void die_while_injecting(pid_t target, int calls) {
  const Tracee tracee(target);
  tracee.seize();
  tracee.interrupt();
  wait_for_stop(tracee);
  Injector injector(tracee, 0, reinterpret_cast<Address>(injector_test_spare));
  for (int i = 0; i < calls; ++i) {
    if (injector.call(SYS_getpid, {}) != target) _exit(1);
  }
  _exit(0);
}

TEST(Injector, TargetSurvivesItsDeath) {
  for (const int calls : {0, 2}) {
    std::array<int, 2> ready{};
    std::array<int, 2> input{};
    ASSERT_EQ(pipe(ready.data()) | pipe(input.data()), 0);
    const pid_t target = fork();
    if (target == 0) read_one_byte(ready[1], input[0]);
    char byte = 0;
    ASSERT_EQ(read(ready[0], &byte, 1), 1);
    const pid_t tracer = fork();
    if (tracer == 0) die_while_injecting(target, calls);

    int status = 0;
    waitpid(tracer, &status, 0);
    EXPECT_EQ(status, 0);
    byte = read_its_byte;
    ASSERT_EQ(write(input[1], &byte, 1), 1);
    waitpid(target, &status, 0);
    EXPECT_EQ(status, W_EXITCODE(read_its_byte, 0));
  }
}

}  // namespace
}  // namespace hwtrace::capture
