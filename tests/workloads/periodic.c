/* A real-time loop with marked frames.
 *   periodic faults N   N frames, of which three are slow: from more work, a lock, and preemption
 *   periodic stall N    the same with only the lock
 *   periodic calm N     the same with none
 *   periodic measure    ten frames, each with its length by the program's own clock
 *   periodic cost N     the nanoseconds that a pair of marks takes; a real-time priority may follow
 */
#define _GNU_SOURCE
#include "../../include/stackwire-marks.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#define APART __attribute__((noipa))

pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t hold_now, held, hog_now;
static volatile unsigned sink;

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

#define SPIN(microseconds) \
  for (long long end = now() + (microseconds) * 1000LL; now() < end;) \
    for (int i = 0; i < 1000; i++) sink = sink * 33 + i

/* The usual frames and the slow one share it. */
APART void spin(int microseconds) { SPIN(microseconds); }

APART void mix(void) { spin(30); sink++; }
APART void rebuild_filter(void) { spin(30000); sink++; }
APART void compress_logs(void) { SPIN(20000); }

APART void look_up(void) {
  pthread_mutex_lock(&table_lock);
  pthread_mutex_unlock(&table_lock);
  sink++;
}

APART void save_table(void) {
  pthread_mutex_lock(&table_lock);
  sem_post(&held);
  spin(25000);
  pthread_mutex_unlock(&table_lock);
  sink++;
}

static void become(const char *name, int priority) {
  pthread_setname_np(pthread_self(), name);
  struct sched_param parameter = {priority};
  pthread_setschedparam(pthread_self(), priority ? SCHED_FIFO : SCHED_OTHER, &parameter);
}

static void *saver(void *unused) {
  become("saver", 0);
  while (!sem_wait(&hold_now)) save_table();
  return unused;
}

static void *hog(void *unused) {
  become("hog", 60);
  while (!sem_wait(&hog_now)) compress_logs();
  return unused;
}

static void *frames(void *arguments) {
  char **argv = arguments;
  int count = atoi(argv[2]), has_faults = !strcmp(argv[1], "faults");
  become("audio", 50);
  for (int frame = 1; frame <= count; frame++) {
    if (frame == count / 2 && strcmp(argv[1], "calm")) sem_post(&hold_now), sem_wait(&held);
    stackwire_begin("frame");
    mix();
    look_up();
    if (has_faults && frame == count / 4) rebuild_filter();
    if (has_faults && frame == count / 4 * 3) sem_post(&hog_now), stackwire_instant("<b>underrun</b>\033[2J");
    stackwire_end();
    if (frame % 100 == 0) stackwire_counter("frames done", frame);
    usleep(300);
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "measure")) {
    become("periodic", 50);
    for (int frame = 10; frame >= 1; frame--) {
      stackwire_begin("frame");
      long long start = now();
      spin(200 * frame);
      long long length = now() - start;
      stackwire_end();
      printf("%lld\n", length);
    }
  } else if (!strcmp(argv[1], "cost") && argc > 2) {
    if (argc > 3) become("periodic", atoi(argv[3]));
    long long start = now(), count = atoi(argv[2]);
    for (int pair = 0; pair < count; pair++) stackwire_begin("frame"), stackwire_end();
    printf("%lld\n", (now() - start) / count);
  } else {
    cpu_set_t first = {{1}};
    sched_setaffinity(0, sizeof first, &first);
    pthread_t thread;
    pthread_create(&thread, NULL, saver, NULL);
    pthread_create(&thread, NULL, hog, NULL);
    pthread_create(&thread, NULL, frames, argv);
    pthread_join(thread, NULL);
  }
}
