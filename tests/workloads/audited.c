/* A real-time thread with a period of 5 ms. After SIGUSR1, it does four things that it should not, once each. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER, inheriting;
static volatile sig_atomic_t is_told;
static volatile char *untouched;
static void *volatile block;
static volatile unsigned sink;

static void on_signal(int number) { is_told = number; }
KEPT static int grow_list(void) { return (block = malloc(48)) != NULL; }
KEPT static int touch_table(void) { return untouched[0] = 1; }
KEPT static int await_codec(void) { return usleep(1000) == 0; }

KEPT static int read_settings(void) {
  pthread_mutex_lock(&plain);
  return pthread_mutex_unlock(&plain) == 0;
}

static void *play(void *unused) {
  struct timespec next;
  /* Start-up may allocate. */
  block = malloc(48);
  clock_gettime(CLOCK_MONOTONIC, &next);
  for (;;) {
    if ((next.tv_nsec += 5000000) >= 1000000000) next.tv_nsec -= 1000000000, next.tv_sec++;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    pthread_mutex_lock(&inheriting);
    for (int i = 0; i < 2000; i++) sink += i;
    pthread_mutex_unlock(&inheriting);
    if (is_told) sink = grow_list() + touch_table() + read_settings() + await_codec(), is_told = 0;
  }
  return unused;
}

int main(void) {
  pthread_mutexattr_t kind;
  pthread_attr_t urgent;
  pthread_t player;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
  pthread_mutex_init(&inheriting, &kind);
  pthread_attr_init(&urgent);
  pthread_attr_setinheritsched(&urgent, PTHREAD_EXPLICIT_SCHED);
  pthread_attr_setschedpolicy(&urgent, SCHED_FIFO);
  pthread_attr_setschedparam(&urgent, &(struct sched_param){50});
  signal(SIGUSR1, on_signal);
  if (mlockall(MCL_CURRENT)) return 1;
  untouched = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pthread_create(&player, &urgent, play, NULL)) return 1;
  usleep(20000);
  puts("ready");
  fflush(stdout);
  /* An ordinary thread may do all this. */
  for (;;) free(strdup("spare")), read_settings(), usleep(10000);
}
