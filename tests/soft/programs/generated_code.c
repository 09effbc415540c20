// Code that is written, run, rewritten and run again, in each way that runtimes do it.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { page = 4096, rw = PROT_READ | PROT_WRITE, rx = PROT_READ | PROT_EXEC };
typedef unsigned char byte;

static int run(const byte* code) { return ((int (*)(void))code)(); }

// Returns n + 1, by n increments.
static void write_function(byte* to, int n) {
  memcpy(to, "\xb8\x01\0\0\0", 5);
  for (int i = 0; i < n; ++i) memcpy(to + 5 + 2 * i, "\xff\xc0", 2);
  to[5 + 2 * n] = 0xc3;
}

static byte* map(int protection) {
  return mmap(NULL, 2 * page, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void in_place(void) {
  byte* code = map(rw | rx) + page - 6;  // across two pages
  for (int n = 0; n < 12; ++n) {
    write_function(code, n % 5);
    printf("%d ", run(code));
  }
}

static void patches_next_instruction(void) {
  byte* code = map(rw | rx);
  // xor byte [rip + 1], 0x40; mov eax, 2; ret, and then a NOP that becomes a RET before it runs.
  memcpy(code, "\x80\x35\x01\0\0\0\x40\xb8\x02\0\0\0\xc3", 13);
  for (int i = 0; i < 6; ++i) printf("%d ", run(code));
  memcpy(code + 64, "\xb8\x09\0\0\0\xc6\x05\0\0\0\0\xc3\x90\x31\xc0\xc3", 16);
  printf("%d ", run(code + 64));
}

static sigjmp_buf way_out;
static void on_fault(int signal) { siglongjmp(way_out, signal); }

static void never_writable_and_executable(void) {
  byte* code = map(rw);
  for (int n = 0; n < 4; ++n) {
    write_function(code, n);
    mprotect(code, page, rx);
    printf("%d ", run(code));
    mprotect(code, page, rw);
  }
  signal(SIGSEGV, on_fault);
  printf("%d ", sigsetjmp(way_out, 1) ? -1 : run(code));
}

static void through_another_view(void) {
  const int file = memfd_create("code", 0);
  if (ftruncate(file, page) != 0) return;
  byte* writable = mmap(NULL, page, rw, MAP_SHARED, file, 0);
  const byte* code = mmap(NULL, page, rx, MAP_SHARED, file, 0);
  for (int n = 3; n >= 0; --n) {
    write_function(writable, n);
    printf("%d ", run(code));
  }
}

asm(".text; .balign 4096; patched: mov $7, %eax; ret; .fill 4090, 1, 0xcc");
extern byte patched[];

static void in_own_text(void) {
  printf("%d ", run(patched));
  mprotect(patched, page, rw);
  write_function(patched, 2);
  mprotect(patched, page, rx);
  printf("%d\n", run(patched));
}

int main(void) {
  in_place();
  patches_next_instruction();
  never_writable_and_executable();
  through_another_view();
  in_own_text();
  return 0;
}
