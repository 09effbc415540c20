// Threads add to per-CPU counters with no lock, in a restartable sequence, while signals arrive.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/rseq.h>
#include <sys/time.h>

enum { threads = 6, rounds = 100000 };
static long counters[4096];
static _Atomic long handled;

static void add_one(void) {
  struct rseq* area = (struct rseq*)((char*)__builtin_thread_pointer() + __rseq_offset);
  asm volatile(
      ".pushsection .data; .balign 32; 5: .long 0, 0; .quad 1f, 3f - 1f, 4f; .popsection\n"
      "0: lea 5b(%%rip), %%rax; mov %%rax, 8(%0)\n"
      "1: mov 4(%0), %%eax; mov (%1,%%rax,8), %%r11; mov $40, %%ecx\n"
      "2: dec %%ecx; jnz 2b; inc %%r11; mov %%r11, (%1,%%rax,8)\n"
      "3: jmp 6f; .long 0x53053053\n"
      "4: jmp 0b\n"
      "6:" ::"r"(area),
      "r"(counters)
      : "rax", "rcx", "r11", "memory");
}

static void on_alarm(int signal) {
  add_one();
  handled += signal == SIGALRM;
}

static void* work(void* unused) {
  for (int i = 0; i < rounds; ++i) add_one();
  return unused;
}

int main(void) {
  if (__rseq_size == 0) return puts("0") < 0;
  signal(SIGALRM, on_alarm);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  pthread_t ids[threads];
  for (int i = 0; i < threads; ++i) pthread_create(&ids[i], NULL, work, NULL);
  for (int i = 0; i < threads; ++i) pthread_join(ids[i], NULL);
  signal(SIGALRM, SIG_IGN);
  long lost = (long)threads * rounds + handled;
  for (int cpu = 0; cpu < 4096; ++cpu) lost -= counters[cpu];
  printf("%ld\n", lost);
  return 0;
}
