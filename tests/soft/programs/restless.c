// Does all that a tracer must step in for, over and over, and checks the results. It answers its
// input as worker.c does, and before each answer checks that nothing of a tracer's is left in it.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? 0 : (printf("WRONG: " #condition "\n"), abort(), 0))

extern const unsigned char __executable_start[], etext[];
static _Atomic long rounds[3];
static _Atomic long signals_sent, signals_seen;

static long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
NOINLINE long cold(long n) { return fib(n) + 1; }

static unsigned code_checksum(void) {
  unsigned sum = 0;
  for (const volatile unsigned char* at = __executable_start; at < etext; ++at)
    sum = sum * 31 + *at;
  return sum;
}

static void on_signal(int signal, siginfo_t* info, void* context) {
  const long long pc = ((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP];
  CHECK(pc >> 44 == 7 || (pc >= (long)__executable_start && pc < (long)etext));
  ++signals_seen;
}

static void* compute(void* unused) {
  for (;; ++rounds[0]) {
    CHECK(fib(16) == 987);
    __asm__ volatile("lea -128(%rsp), %rsp; pushf; popf; lea 128(%rsp), %rsp");
    if (rounds[0] % 64 == 0) CHECK(cold(10) == 56);
    usleep(100);
  }
}

static void* with_signals_blocked(void* unused) {
  sigset_t set;
  sigfillset(&set);
  pthread_sigmask(SIG_BLOCK, &set, NULL);
  for (;; ++rounds[1]) {
    pthread_sigmask(SIG_BLOCK, NULL, &set);
    CHECK(sigismember(&set, SIGTRAP));
    usleep(300);
  }
}

static void* brief(void* unused) { return (void*)cold(5); }

static void* make_others(void* computer) {
  for (;; ++rounds[2]) {
    sigset_t set;
    pthread_sigmask(SIG_BLOCK, NULL, &set);
    CHECK(!sigismember(&set, SIGTERM));
    pthread_t id;
    void* result = NULL;
    CHECK(pthread_create(&id, NULL, brief, NULL) == 0 && pthread_join(id, &result) == 0);
    CHECK(result == (void*)6);
    const pid_t child = rounds[2] % 2 ? fork() : vfork();
    if (child == 0) _exit(cold(5));
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && status == 6 << 8);
    pthread_kill(*(pthread_t*)computer, SIGRTMIN);
    for (++signals_sent; signals_seen < signals_sent;) usleep(100);
    usleep(rounds[2] % 4 ? 500 : 12000);
  }
}

int main(void) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  setlinebuf(stdout);
  const unsigned checksum = code_checksum();
  sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
  pthread_t ids[3];
  pthread_create(&ids[0], NULL, compute, NULL);
  pthread_create(&ids[1], NULL, with_signals_blocked, NULL);
  pthread_create(&ids[2], NULL, make_others, &ids[0]);
  puts("ready");
  for (char line[16]; fgets(line, sizeof line, stdin); puts("alive")) {
    long long segment = 0;
    syscall(SYS_arch_prctl, 0x1004, &segment);
    CHECK(segment == 0 && code_checksum() == checksum);
    for (int i = 0; i < 3; ++i) {
      for (const long seen = rounds[i]; rounds[i] < seen + 2;) usleep(200);
    }
  }
  puts("correct");
  _exit(0);
}
