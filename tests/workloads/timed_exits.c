/* Functions that leave in different ways. On 32-bit ARM they are ARM code, and their caller may be
   Thumb. It runs as many rounds as its argument says, or until the file `stop` exists. */
#include <stdlib.h>
#include <unistd.h>

#include "stopwatch.h"

#ifdef __arm__
#define TIMED APART __attribute__((target("arm")))
#else
#define TIMED APART
#endif

#ifndef ROUNDS
#define ROUNDS 100000
#endif

/* Its constants read as return instructions, and 32-bit ARM may keep them among the code. */
TIMED unsigned leaf(unsigned seed) {
  for (int i = 0; i < ROUNDS; i++) sink = (sink ^ 0xe12fff1e) * 0xe8bd8010 + seed;
  return seed * 0xd65f03c0;
}

TIMED unsigned early(unsigned seed) {
  if (seed % 4 == 0) return 1;
  spin(ROUNDS);
  return seed + 2;
}

TIMED unsigned cases(unsigned seed) {
  switch (seed % 8) {
    case 0: return leaf(seed) + 1;
    case 1: return early(seed) * 3;
    case 2: return sink++, seed * 5;
    case 3: return leaf(seed + 1) - 7;
    case 4: return sink--, seed ^ 9;
    case 5: return leaf(seed + 2) * 11;
    case 6: return early(seed + 1) + 13;
    default: return 0;
  }
}

TIMED unsigned tail(unsigned seed) { return leaf(seed + 3); }

TIMED unsigned library_tail(unsigned seed) {
  spin(ROUNDS);
  return getuid();
}

int main(int argc, char **argv) {
  unsigned (*const functions[])(unsigned) = {cases, tail, library_tail};
  struct stopwatch watches[] = {{"cases"}, {"tail"}, {"library_tail"}};
  unsigned sum = 0, rounds = argc > 1 ? atoi(argv[1]) : -1;
  for (unsigned seed = 0; seed < rounds && access("stop", F_OK) != 0; seed++) {
    for (int i = 0; i < 3; i++) {
      long long start = now_ns();
      sum += functions[i](seed);
      count_since(&watches[i], start);
    }
    if (argc == 1) usleep(5000);
  }
  for (int i = 0; i < 3; i++) report(&watches[i]);
  printf("result %u\n", sum);
}
