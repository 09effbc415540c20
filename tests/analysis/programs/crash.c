// Crashes three calls deep: by a null store, or by a return from a stack that it has overwritten
// with the hex word that it is given.
#include <stdlib.h>

#include "mark.h"

FRAME void fill(volatile unsigned long* words, unsigned long word) {
  for (int i = 0; i < 40; ++i) words[i] = word;
}

FRAME void innermost(const char* word) {
  volatile unsigned long words[2];
  if (word == NULL) *(volatile int*)word = 1;  // the null store
  CALL(fill(words, strtoul(word, NULL, 16)));
}

FRAME void middle(const char* word) { CALL(innermost(word)); }

FRAME void outer(const char* word) { CALL(middle(word)); }

int main(int argc, char** argv) {
  CALL(outer(argv[argc > 1 ? 1 : argc]));
  return 0;
}
