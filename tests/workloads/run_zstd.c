/* Packs and unpacks as many bytes as its argument says. It is built together with zstd's own source. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../zstd.h"

int main(int argc, char **argv) {
  size_t size = argc > 1 ? atoi(argv[1]) : 0, room = ZSTD_compressBound(size);
  char *plain = malloc(size), *packed = malloc(room), *again = malloc(size);
  unsigned state = 1;
  for (size_t i = 0; i < size; i++) {
    state = state * 1103515245 + 12345;
    plain[i] = i > 40 && state >> 29 ? plain[i - 37] : 'a' + (state >> 16) % 20;
  }
  for (int level = 1; level <= 4; level += 3) {
    size_t length = ZSTD_compress(packed, room, plain, size, level);
    if (ZSTD_decompress(again, size, packed, length) != size || memcmp(plain, again, size)) return 1;
    for (size_t i = 0; i < length; i++) state = state * 31 + packed[i];
    printf("level %d: %zu bytes, sum %u\n", level, length, state);
  }
}
