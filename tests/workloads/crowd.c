/* Loads for the agent: `crowd threads|churn|forks|calls|urgent-calls|noise COUNT`. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP __attribute__((noinline, noipa))
static volatile unsigned sink;

KEEP void burn(unsigned n) { while (n--) sink = sink * 33 + n; }
KEEP void *worker(void *unused) { for (;;) { burn(20000); usleep(400000); } return unused; }
KEEP void *steady(void *unused) { for (;;) burn(100000); return unused; }
KEEP void *brief(void *unused) { burn(20000); return unused; }

/* A stack that is new each time, so that no codec can shrink it. */
KEEP void noise(int remaining) {
  volatile unsigned words[2048];
  for (int i = 0; i < 2048; i++) words[i] = sink = sink * 1664525 + 1013904223;
  syscall(SYS_getpgid, remaining, words);
  usleep(1000);
}

static pthread_t start(void *(*run)(void *)) {
  pthread_attr_t small;
  pthread_t thread;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 17);
  if (pthread_create(&thread, &small, run, 0)) exit(1);
  return thread;
}

int main(int argc, char **argv) {
  if (argc != 3) return 0;
  int count = atoi(argv[2]);
  if (!strcmp(argv[1], "threads")) {
    while (count--) start(worker);
    puts("ready");
    fflush(stdout);
    pause();
  } else if (!strcmp(argv[1], "churn")) {
    while (count--) start(steady);
    for (;;) pthread_join(start(brief), 0);
  } else if (!strcmp(argv[1], "forks")) {
    while (count--) {
      if (!fork()) _exit(execl(argv[0], argv[0], (char *)0));
      wait(0);
    }
  } else if (!strcmp(argv[1], "calls")) {
    while (count--) syscall(SYS_getppid);
  } else if (!strcmp(argv[1], "urgent-calls")) {
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){10})) return 1;
    while (count--) syscall(SYS_getppid);
  } else if (!strcmp(argv[1], "noise")) {
    while (count--) noise(count);
  }
  return 0;
}
