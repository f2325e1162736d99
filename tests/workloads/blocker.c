/* Works and blocks by turns, and prints its calls and their EINTRs:
 * `blocker SECONDS [signals]`.
 * With `signals`, a timer interrupts each wait once. A swallowed EINTR shows as a call that timed out,
 * and one without a signal as status 1. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <ucontext.h>
#include <unistd.h>
#include "deadline.h"
static volatile unsigned sink, handled;
static long calls, interrupted;

static void work(void) { for (int n = rand() % 400000; n > 0; n--) sink += n; }
static void count(long result) { calls++; interrupted += result < 0 && errno == EINTR; work(); }

/* The timer repeats only until it has hit the call. */
static void handler(int number, siginfo_t *info, void *context) {
  mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
  long result = registers->regs[0];
#else
  long result = registers->arm_r0;
#endif
  if (result == -EINTR) setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
  handled++;
}

int main(int argc, char **argv) {
  long long end = in_seconds(argc > 1 ? atoi(argv[1]) : 3), expirations;
  int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
  struct timespec moment = {0, 200000};
  struct epoll_event event;
  sigset_t never;
  sigemptyset(&never);
  sigaddset(&never, SIGUSR1);
  sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, 0);
  while (argc > 2 && is_before(end)) {
    unsigned before = handled;
    /* The signal comes during a sampler's stop, or well after it. */
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, calls % 4 ? 500 : 10000}}, 0);
    count(epoll_wait(epoll, &event, 1, 20000));
    if (handled == before) return 1;
  }
  while (is_before(end)) {
    count(epoll_wait(epoll, &event, 1, 1));
    timerfd_settime(timer, 0, &(struct itimerspec){{0, 0}, moment}, 0);
    count(read(timer, &expirations, sizeof expirations));
    count(nanosleep(&moment, 0));
    count(sigtimedwait(&never, 0, &moment));
  }
  printf("%ld %ld\n", calls, interrupted);
  return 0;
}
