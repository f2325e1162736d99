/* Works on one CPU, and prints the nanoseconds of CPU time that it took there: `pinned CPU MILLISECONDS`.
 * It waits for that CPU to come online. With a third number, it makes that many getppid calls. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static volatile unsigned sink;

__attribute__((noinline, noipa)) void burn(unsigned n) { while (n--) sink = sink * 33 + n; }

static long long cpu_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(atoi(argv[1]), &cpus);
  while (sched_setaffinity(0, sizeof cpus, &cpus)) usleep(10000);
  long long start = cpu_time();
  for (int calls = argc > 3 ? atoi(argv[3]) : 0; calls > 0; calls--) syscall(SYS_getppid);
  while (cpu_time() - start < atoi(argv[2]) * 1000000LL) burn(100000);
  printf("%lld\n", cpu_time() - start);
  return 0;
}
