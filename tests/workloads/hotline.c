/* One line does most of the work, one calls out, and one is inlined: `hotline MILLIONS`. */
#include <stdlib.h>
#define KEEP __attribute__((noinline, noipa))
static volatile unsigned sink;

KEEP void checksum(unsigned n) {
  while (n--) sink = sink * 31 - n;
}

static inline __attribute__((always_inline)) void stir(unsigned n) {
  while (n--) sink = sink * 17 + n;
}

KEEP void render(unsigned n) {
  sink = 0x12345678;
  for (unsigned i = 0; i < 6 * n; i++) sink = sink * 33 + i; /* hot */
  for (unsigned i = 0; i < n; i++) sink ^= i;
  checksum(2 * n); /* call */
  stir(n);
  sink++;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  for (int round = 0; round < 10; round++) render(atoi(argv[1]) * 10000u);
  return 0;
}
