// Crashes only for an input that passes eight comparisons of one byte each.
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  static volatile char input[8];
  FILE* file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  if (!file || fread((void*)input, 1, sizeof input, file) < sizeof input) return 1;
  if (input[0] != 'h') return 0;
  if (input[1] != 'w') return 0;
  if (input[2] != 't') return 0;
  if (input[3] != 'r') return 0;
  if (input[4] != 'a') return 0;
  if (input[5] != 'c') return 0;
  if (input[6] != 'e') return 0;
  if (input[7] != '!') return 0;
  abort();
}
