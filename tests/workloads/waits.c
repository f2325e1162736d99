/* Blocks in four ways, each from a function of its own: `waits ROUNDS MILLISECONDS`.
 * With no wait, it spins instead, so that it leaves the CPU only when preempted. */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noinline, noipa))
static volatile unsigned sink;
static long wait_ns;

KEEP void in_sleep(void) { sink += nanosleep(&(struct timespec){0, wait_ns}, 0); }
KEEP void in_poll(void) { sink += poll(0, 0, wait_ns / 1000000); }
KEEP void in_read(int timer) {
  long long expirations;
  timerfd_settime(timer, 0, &(struct itimerspec){{0, 0}, {0, wait_ns}}, 0);
  sink += read(timer, &expirations, sizeof expirations);
}
KEEP void in_futex(sem_t *never_posted) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += (until.tv_nsec + wait_ns) / 1000000000;
  until.tv_nsec = (until.tv_nsec + wait_ns) % 1000000000;
  sink += sem_timedwait(never_posted, &until);
}
KEEP void in_user_code(void) { for (unsigned n = 0; n < 4000000; n++) sink = sink * 33 + n; }

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int timer = timerfd_create(CLOCK_MONOTONIC, 0);
  sem_t semaphore;
  sem_init(&semaphore, 0, 0);
  wait_ns = atol(argv[2]) * 1000000;
  /* The name tells a test which samples are from the loop. */
  prctl(PR_SET_NAME, "looping");
  for (int round = atoi(argv[1]); round > 0; round--) {
    if (!wait_ns) { in_user_code(); continue; }
    in_sleep();
    in_poll();
    in_read(timer);
    in_futex(&semaphore);
  }
  prctl(PR_SET_NAME, "done");
  return 0;
}
