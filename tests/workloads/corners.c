/* Stacks that pass through unusual places. Usage: corners altstack|deep|vdso|vectors|interrupted */
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include "deadline.h"
#define KEEP __attribute__((noinline, noipa))

static volatile unsigned sink;

KEEP void burn(void) {
  for (unsigned n = 200000; n; n--) sink = sink * 33 + n;
}

KEEP void handler(int number) {
  burn();
  sink += number;
}

KEEP void altstack(void) {
  static char other[1 << 16];
  stack_t stack = {.ss_sp = other, .ss_size = sizeof other};
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
  sigaltstack(&stack, 0);
  sigaction(SIGUSR1, &action, 0);
  raise(SIGUSR1);
  sink++;
}

KEEP void descend(int depth) {
  volatile char pad[1000];
  pad[0] = depth;
  if (depth) descend(depth - 1); else burn();
  sink += pad[0];
}

KEEP void vdso(void) {
  struct timespec now;
  for (int i = 0; i < 5000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  sink++;
}

/* The kernel's compare-and-swap helper, which 32-bit ARM has at a fixed address. */
KEEP void vectors(void) {
  int (*swap)(int, int, volatile unsigned *) = (void *)0xffff0fc0;
  for (int i = 0; i < 50000; i++) swap(sink, sink + 1, &sink);
  sink++;
}

/* Its one instruction is also its first, so a pc that is moved back names another function. */
KEEP void spin(void) {
  for (;;) {}
}

KEEP void last_handler(int number) {
  for (int i = 0; i < 200; i++) burn();
  signal(number, SIG_IGN);
  __builtin__exit(0);
}

KEEP void interrupted(void) {
  struct itimerval soon = {.it_value.tv_usec = 100000};
  signal(SIGVTALRM, last_handler);
  setitimer(ITIMER_VIRTUAL, &soon, 0);
  spin();
  sink++;
}

int main(int argc, char **argv) {
  for (long long end = in_seconds(2); argc > 1 && is_before(end); sink++) {
    if (!strcmp(argv[1], "altstack")) altstack();
    if (!strcmp(argv[1], "deep")) descend(50);
    if (!strcmp(argv[1], "vdso")) vdso();
    if (!strcmp(argv[1], "vectors")) vectors();
    if (!strcmp(argv[1], "interrupted")) interrupted();
  }
  return 0;
}
