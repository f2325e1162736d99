/* Works and blocks by turns, and prints its calls, their EINTRs, and those of sigtimedwait:
 * `blocker SECONDS [signals]`.
 * With `signals`, a timer interrupts a wait that has no end, so a swallowed EINTR shows as a hang. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include "deadline.h"
static volatile unsigned sink, handled;
static long calls, interrupted, in_sigtimedwait;

static void work(void) { for (int n = rand() % 20000; n > 0; n--) sink += n; }
static void count(long result) { calls++; interrupted += result < 0 && errno == EINTR; work(); }
static void handler(int number) { handled++; }

int main(int argc, char **argv) {
  long long end = in_seconds(argc > 1 ? atoi(argv[1]) : 3), expirations;
  int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
  struct timespec moment = {0, 200000};
  struct epoll_event event;
  sigset_t never;
  sigemptyset(&never);
  sigaddset(&never, SIGUSR1);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, 0);
  while (argc > 2 && is_before(end)) {
    unsigned before = handled;
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 500}}, 0);
    count(epoll_wait(epoll, &event, 1, -1));
    if (handled == before) return 1;
  }
  while (is_before(end)) {
    count(epoll_wait(epoll, &event, 1, 1));
    timerfd_settime(timer, 0, &(struct itimerspec){{0, 0}, moment}, 0);
    count(read(timer, &expirations, sizeof expirations));
    count(nanosleep(&moment, 0));
    long before = interrupted;
    count(sigtimedwait(&never, 0, &moment));
    in_sigtimedwait += interrupted - before;
  }
  printf("%ld %ld %ld\n", calls, interrupted, in_sigtimedwait);
  return 0;
}
