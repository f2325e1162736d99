/* Between pauses: takes 32 MiB, writes 8 MiB to the device in argv[1], and steps the number in argv[2]. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define APART __attribute__((noipa))

static volatile unsigned sink;
static char *memory;

static inline __attribute__((always_inline)) void spin(int rounds) {
  for (int i = 0; i < rounds; i++) sink = sink * 33 + i;
}

APART void rest(void) { usleep(300000), spin(15000000); }
APART void grow(void) { memset(memory = aligned_alloc(4096, 32 << 20), 1, 32 << 20), spin(1000000); }

APART void save(const char *device) {
  int file = open(device, O_WRONLY | O_DIRECT);
  if (write(file, memory, 8 << 20) < 0) exit(1);
  spin(1000000);
}

APART void heat(const char *sensor) {
  int file = open(sensor, O_WRONLY);
  if (write(file, "90000\n", 6) < 0) exit(1);
  spin(1000000);
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  rest(), grow(), rest(), save(argv[1]), rest(), heat(argv[2]), rest();
}
