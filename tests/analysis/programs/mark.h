// MARK(stack) prints the stack that the program knows it has, and calls mark() so that the trace
// has a call at that place. A "*" stands for one or more frames in libraries.
#pragma once

#include <stdio.h>

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

// After a call, it keeps the compiler from making a tail call of it.
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

#ifdef __cplusplus
extern "C"
#endif
    FRAME void mark(const char* stack) {
  puts(stack);
  fflush(stdout);
  KEEP_FRAME();
}

#define MARK(stack) \
  do {              \
    mark(stack);    \
    KEEP_FRAME();   \
  } while (0)

#define CALL(call) \
  do {             \
    call;          \
    KEEP_FRAME();  \
  } while (0)
