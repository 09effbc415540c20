// Built twice, into libraries of one size whose branches differ.
__attribute__((aligned(64))) int compute(int n) {
  int sum = 0;
#ifdef FIRST
  for (int i = 0; i < n; ++i) sum += i % 3 ? i : 1;
#else
  while (n > 0) sum += n-- & 4 ? 7 : n > 5 ? 2 : 1;
#endif
  return sum;
}
