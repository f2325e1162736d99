/* leaky N        N rounds with two leaks and much that is released. It prints the leaks' sizes.
 * leaky exact    every way to allocate, in threads too. It prints counts and bytes: all, and kept.
 * leaky stress S 16 threads that allocate and fork under a hail of signals, for S seconds or until SIGTERM.
 * leaky serve    a slow leak without end
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define APART __attribute__((noipa))

static void *volatile sink;
static long counts[2], bytes[2];
static volatile int is_over;

APART void load_tables(void) { sink = malloc(6 << 20); }
APART void leak_messages(void) { for (int i = 0; i < 100; i++) sink = malloc(400); }
APART void leak_buffers(void) { sink = calloc(1, 24000); }
APART void churn(void) { for (int i = 0; i < 50; i++) free(sink = realloc(malloc(100), 1000)); }

APART void round_of_work(void) {
  leak_messages(), churn(), leak_buffers();
  sink = 0;
}

static void *tally(void *block, long size, int is_kept) {
  for (int kind = 0; kind <= is_kept; kind++)
    __sync_fetch_and_add(&counts[kind], 1), __sync_fetch_and_add(&bytes[kind], size);
  return sink = block, block;
}

APART void *every_way(void *unused) {
  for (int size = 1; size <= 300; size++) {
    void *aligned;
    free(tally(malloc(size), size, 0));
    tally(calloc(3, size), 3 * size, 1);
    tally(realloc(tally(malloc(size), size, 0), 900), 900, 1);
    free(tally(memalign(64, size), size, 0));
    free(tally(aligned_alloc(64, 64 * size), 64 * size, 0));
    if (!posix_memalign(&aligned, 32, size)) tally(aligned, size, 1);
    void *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    tally(pages, 8192, size % 2);
    if (size % 2 == 0) munmap(pages, 8192);
  }
  return unused;
}

/* Mapping memory is what a handler may do. */
static void on_signal(int unused) {
  munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096 + 0 * unused);
}

static void on_term(int unused) { is_over = 1 + 0 * unused; }

static void *brief(void *unused) { return churn(), unused; }

static void *stress(void *unused) {
  for (unsigned turn = 1; !is_over; turn++) {
    churn();
    int status = 0;
    pthread_t thread;
    if (turn % 64 == 0) {
      pid_t child = fork();
      if (!child) churn(), _exit(0);
      if (waitpid(child, &status, 0) != child || status) abort();
    } else if (turn % 64 == 16 && !pthread_create(&thread, 0, brief, 0)) {
      pthread_join(thread, 0);
    } else if (turn % 64 == 32) {
      void *library = dlopen("libm.so.6", RTLD_NOW);
      if (library) dlclose(library);
    }
  }
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[16];
  if (!strcmp(argv[1], "exact")) {
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, every_way, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
    every_way(0);
    printf("%ld %ld %ld %ld\n", counts[0], bytes[0], counts[1], bytes[1]);
  } else if (!strcmp(argv[1], "stress") && argc > 2) {
    signal(SIGALRM, on_signal);
    signal(SIGTERM, on_term);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, 0);
    for (int i = 0; i < 16; i++) pthread_create(&threads[i], 0, stress, 0);
    for (time_t end = time(0) + atoi(argv[2]); !is_over && time(0) < end;) usleep(1000);
    is_over = 1;
    for (int i = 0; i < 16; i++) pthread_join(threads[i], 0);
    puts("survived");
  } else if (!strcmp(argv[1], "serve")) {
    for (;;) round_of_work(), usleep(20000);
  } else {
    int rounds = atoi(argv[1]);
    load_tables();
    for (int i = 0; i < rounds; i++) round_of_work(), usleep(1000);
    printf("%ld %ld\n", rounds * 40000L, rounds * 24000L);
  }
}
