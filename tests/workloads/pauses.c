/* Prints the number, median and 99th percentile of the gaps in its spinning over 20 us.
 * `pauses SECONDS`
 * On one core, a gap is all that a sampler does at a tick, and so more than the thread's stop. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static long long gaps[1 << 16];

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int compare(const void *a, const void *b) { return *(long long *)a > *(long long *)b ? 1 : -1; }

int main(int argc, char **argv) {
  /* A stack that fills the dump. */
  volatile char buffer[40 << 10];
  for (unsigned i = 0; i < sizeof buffer; i++) buffer[i] = i;
  int count = 0;
  long long last = now(), end = last + atoi(argv[argc - 1]) * 1000000000LL;
  for (long long time; (time = now()) < end; last = time)
    if (time - last > 20000 && count < 1 << 16) gaps[count++] = time - last;
  qsort(gaps, count, sizeof *gaps, compare);
  printf("%d %lld %lld\n", count, gaps[count / 2], gaps[count * 99 / 100]);
  return 0;
}
