/* Spins as a real-time thread for 2.5 s, and prints its longest stall in nanoseconds. */
#include <sched.h>
#include <stdio.h>
#include <time.h>

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
  if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){80})) return 1;
  long long longest = 0;
  for (long long start = now(), last = start, next; last < start + 2500000000; last = next) {
    for (volatile int work = 0; work < 20000; work++) {}
    next = now();
    if (next - last > longest) longest = next - last;
  }
  printf("%lld\n", longest);
}
