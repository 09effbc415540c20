/* Counts the edges in a raw Intel PT buffer, as a fuzzer would after each run.
 * Usage: edges TRACE ELF */
#include <hwtrace/hwtrace.h>
#include <inttypes.h>
#include <stdio.h>

static int fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(int argc, char** argv) {
  static uint8_t trace[16 << 20];
  FILE* file = argc == 3 ? fopen(argv[1], "rb") : nullptr;
  if (file == nullptr) return fail("usage: edges TRACE ELF");
  const size_t size = fread(trace, 1, sizeof trace, file);
  fclose(file);

  hwtrace_error error;
  hwtrace_options* options = hwtrace_options_new();
  hwtrace_options_add_elf(options, argv[2], HWTRACE_NO_ADDRESS, nullptr);
  hwtrace_decoder* decoder = hwtrace_decoder_new(options, &error);
  hwtrace_options_free(options);
  if (decoder == nullptr) return fail(error.message);

  /* Keep the decoder for the next buffer: it remembers the code that it has seen. */
  const hwtrace_edge* edges = nullptr;
  size_t count = 0;
  const hwtrace_status status =
      hwtrace_decoder_count_edges(decoder, trace, size, &edges, &count, &error);
  for (size_t i = 0; i < count; ++i) {
    printf("%" PRIx64 " %" PRIx64 " %" PRIu64 "\n", edges[i].from, edges[i].to, edges[i].count);
  }
  hwtrace_decoder_free(decoder);
  return status == HWTRACE_OK ? 0 : fail(error.message);
}
