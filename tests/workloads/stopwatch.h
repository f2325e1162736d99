/* Lets a program count and time its own calls, so that `--time-calls` can be judged by them. */
#include <stdio.h>
#include <time.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

struct stopwatch {
  const char *name;
  long long calls, total_ns;
};

static volatile unsigned sink;

static inline long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline void count_since(struct stopwatch *watch, long long start_ns) {
  watch->calls++;
  watch->total_ns += now_ns() - start_ns;
}

static inline void report(const struct stopwatch *watch) {
  printf("timed %s %lld %lld\n", watch->name, watch->calls, watch->total_ns);
}

static APART void spin(int rounds) {
  for (int i = 0; i < rounds; i++) sink = sink * 33 + i;
}
