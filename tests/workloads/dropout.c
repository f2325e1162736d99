/* A real-time thread with a period of 5 ms, and faults that make it miss it.
 *
 *   dropout SECONDS STALL_MS [FAULT@MS]... [FIFO] [busy]
 *
 * FAULT is lock, pi-lock, hog, call or work. The last is a lock whose holder has a fixed amount to
 * do. All threads share CPU 0. With `busy`, it never idles, since an emulator that counts
 * instructions lets the host's delays into idle time. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noinline, noipa))
#define MS 1000000LL
#define PERIOD (5 * MS)

static pthread_mutex_t settings;
static sem_t flush_due, render_due;
static volatile int load_due, done;
static volatile unsigned sink;
static long long stall, longest_wait;
static int has_fixed_work;
static const char *fifo;

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

KEEP void sleep_until(long long when) {
  struct timespec time = {when / (1000 * MS), when % (1000 * MS)};
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, 0);
  sink++;
}

/* The victim starts to wait within the first period. That one is timed apart, so that an
 * emulator that stalls in it cannot shorten the wait. */
KEEP void spin(long long length) {
  if (has_fixed_work) {
    for (int i = 0; i < length / 10; i++) sink = sink * 33 + i;
    return;
  }
  const long long parts[] = {PERIOD, length - PERIOD};
  for (int part = 0; part < 2; part++)
    for (long long end = now() + parts[part]; now() < end;)
      for (int i = 0; i < 20000; i++) sink = sink * 33 + i;
}

KEEP void read_settings(void) {
  long long asked = now();
  pthread_mutex_lock(&settings);
  if (now() - asked > longest_wait) longest_wait = now() - asked;
  pthread_mutex_unlock(&settings);
  sink++;
}

KEEP void load_sample(void) {
  poll(0, 0, stall / MS);
  sink++;
}

KEEP void report_xrun(void) {
  int file = open(fifo, O_WRONLY | O_NONBLOCK);
  sink += write(file, "xrun\n", 5);
  close(file);
}

KEEP void *audio_loop(void *unused) {
  for (long long next = now(); !done; next += PERIOD) {
    sleep_until(next);
    read_settings();
    if (load_due) load_due = 0, load_sample();
    for (int i = 0; i < 2000; i++) sink += i;
    if (fifo && now() - next > stall / 2) report_xrun();
    if (now() - next > PERIOD) next = now();
  }
  return unused;
}

KEEP void flush_log(void) {
  pthread_mutex_lock(&settings);
  spin(stall);
  pthread_mutex_unlock(&settings);
  sink++;
}

KEEP void *logger_loop(void *unused) {
  while (!sem_wait(&flush_due)) flush_log();
  return unused;
}

KEEP void render_frame(void) {
  spin(stall);
  sink++;
}

KEEP void *video_loop(void *unused) {
  while (!sem_wait(&render_due)) render_frame();
  return unused;
}

KEEP void *busy_loop(void *unused) {
  sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
  /* Even an idle thread is given a whole tick now and then, unless it yields. */
  for (unsigned turn = 1; !done; turn++)
    if (turn % 65536 == 0) sched_yield();
  return unused;
}

static pthread_t start(const char *name, void *(*loop)(void *), int priority) {
  pthread_t thread;
  struct sched_param parameters = {.sched_priority = priority};
  pthread_create(&thread, 0, loop, 0);
  pthread_setname_np(thread, name);
  if (priority && pthread_setschedparam(thread, SCHED_FIFO, &parameters)) exit(1);
  return thread;
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  stall = atoi(argv[2]) * MS;
  cpu_set_t first;
  CPU_ZERO(&first);
  CPU_SET(0, &first);
  sched_setaffinity(0, sizeof first, &first);
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  for (int i = 3; i < argc; i++) {
    if (argv[i][0] == 'p') pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    if (argv[i][0] == 'w') has_fixed_work = 1;
    if (argv[i][0] == 'b') start("busy", busy_loop, 0);
    if (argv[i][0] == '/') fifo = argv[i];
  }
  pthread_mutex_init(&settings, &kind);
  sem_init(&flush_due, 0, 0);
  sem_init(&render_due, 0, 0);
  start("logger", logger_loop, 0);
  start("video", video_loop, 80);
  pthread_t audio = start("audio", audio_loop, 50);

  long long begin = now();
  for (int i = 3; i < argc && strchr(argv[i], '@'); i++) {
    sleep_until(begin + atoi(strchr(argv[i], '@') + 1) * MS);
    if (argv[i][0] == 'h') sem_post(&render_due);
    else if (argv[i][0] == 'c') load_due = 1;
    else sem_post(&flush_due);
  }
  sleep_until(begin + atof(argv[1]) * 1000 * MS);
  done = 1;
  pthread_join(audio, 0);
  printf("Longest wait for the lock: %lld ns\n", longest_wait);
}
