/* A deadline set by `time` falls up to a second early, which leaves a test too few samples. */
#include <time.h>

static inline long long in_seconds(int seconds) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec + seconds) * 1000LL + now.tv_nsec / 1000000;
}

static inline int is_before(long long deadline) { return in_seconds(0) < deadline; }
