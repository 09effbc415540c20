// One request in 10,000 takes a slow path, which -O2 reaches by a tail call.
#include <time.h>

#include "mark.h"

static volatile unsigned sink;

static inline __attribute__((always_inline)) unsigned checksum(unsigned id) {
  for (int i = 0; i < 8; ++i) id = id * 31 + sink;
  return id;
}

FRAME void parse(unsigned id) { sink = checksum(id); }

FRAME void reply(unsigned id) { sink += id; }

FRAME void slow_path(unsigned id) {
  nanosleep(&(struct timespec){.tv_nsec = 300 * 1000 * 1000}, NULL);
  sink += id;
}

FRAME void never_called(void) { sink = 0; }

FRAME void handle(unsigned id) {
  parse(id);
  if (id == 7777) {
    slow_path(id);
  } else {
    reply(id);
  }
}

int main(void) {
  for (unsigned id = 0; id < 10000; ++id) handle(id);
  return 0;
}
