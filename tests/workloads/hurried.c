/* Stops the agent, allocates 200 MB, and prints how often it has had to wait meanwhile. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static void *volatile last;

static long waits(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_nvcsw;
}

int main(void) {
  last = malloc(1 << 16);
  kill(getppid(), SIGSTOP);
  long before = waits();
  for (int i = 0; i < 20000; i++) free(last), last = malloc(10000);
  long after = waits();
  kill(getppid(), SIGCONT);
  printf("%ld waits\n", after - before);
}
