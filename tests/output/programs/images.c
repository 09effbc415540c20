// Encodes and decodes pictures with stb's codecs, and prints a checksum. Usage: images ROUNDS SEED
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

enum { side = 256, channels = 3 };

static unsigned char pixels[side * side * channels];
static unsigned char file[4 * sizeof pixels];
static int file_size;

static void append(void* unused, void* bytes, int size) {
  (void)unused;
  memcpy(file + file_size, bytes, size);
  file_size += size;
}

static unsigned decode(unsigned sum) {
  int width, height, found;
  unsigned char* decoded =
      stbi_load_from_memory(file, file_size, &width, &height, &found, channels);
  for (int i = 0; i < width * height * channels; ++i) sum = sum * 31 + decoded[i];
  stbi_image_free(decoded);
  file_size = 0;
  return sum;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  unsigned noise = atoi(argv[2]);
  unsigned sum = 0;
  for (int round = atoi(argv[1]); round > 0; --round) {
    for (unsigned i = 0; i < sizeof pixels; ++i) {
      noise = noise * 1664525 + 1013904223;
      pixels[i] = (i / channels % side ^ i / channels / side) / 8 * round + (noise >> 30);
    }
    stbi_write_png_to_func(append, NULL, side, side, channels, pixels, 0);
    sum = decode(sum);
    stbi_write_jpg_to_func(append, NULL, side, side, channels, pixels, 90);
    sum = decode(sum);
  }
  printf("%u\n", sum);
  return 0;
}
