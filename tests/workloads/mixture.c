/* Three threads with known work, two of which also sleep: `mixture SECONDS`. */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include "deadline.h"
#define KEEP __attribute__((noinline, noipa))
#define WORK(name) KEEP void name(unsigned n) { volatile unsigned sink = 0; while (n--) sink = sink * 33 + n; }
static long long end;
static volatile int calls;

WORK(steady_large) WORK(steady_small) WORK(after_sleep) WORK(before_sleep) WORK(brief)
KEEP void in_sleep(unsigned microseconds) { calls += usleep(microseconds); }
KEEP void in_poll(int milliseconds) { calls += poll(0, 0, milliseconds); }

/* Lengths vary, or a sampler could fall in step with them. */
static unsigned about(unsigned mean, unsigned *seed) { return mean / 2 + rand_r(seed) % mean; }

KEEP void *bursty(void *unused) {
  for (unsigned seed = 1; is_before(end); in_sleep(about(20000, &seed))) {
    after_sleep(about(1000000, &seed));
    before_sleep(about(500000, &seed));
  }
  return unused;
}

KEEP void *light(void *unused) {
  for (unsigned seed = 2; is_before(end); in_poll(about(8, &seed))) brief(about(100000, &seed));
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[2];
  end = in_seconds(argc > 1 ? atoi(argv[1]) : 3);
  pthread_create(&threads[0], 0, bursty, 0);
  pthread_create(&threads[1], 0, light, 0);
  for (unsigned seed = 3; is_before(end);) {
    steady_large(about(300000, &seed));
    steady_small(about(100000, &seed));
  }
  return pthread_join(threads[0], 0) | pthread_join(threads[1], 0);
}
