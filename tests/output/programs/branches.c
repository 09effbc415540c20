// Its counts are known by construction.
#include <stdio.h>

static volatile int sink;

__attribute__((noinline)) void often(void) {
  sink += 1;  // often
}

__attribute__((noinline)) void seldom(int by) {
  switch (by % 3) {
    case 0:
      sink += 2;
      break;
    case 7:
      sink += 3;  // never
      break;
    default:
      sink += 4;
  }
}

__attribute__((noinline)) void never(void) {
  sink = 0;  // never
}

__attribute__((noinline)) int depth(int n) {
  if (n == 0) return sink;
  return depth(n - 1) ^ sink;
}

int main(int argc, char** argv) {
  for (int i = 0; i < 1000; ++i) {
    if (i % 10 != 0) {  // the branch
      often();
    } else {
      seldom(i);
    }
  }
  if (argc > 5) {
    never();
    puts(argv[1]);
  }
  depth(5);
  return 0;
}
