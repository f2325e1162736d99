/* Three coroutines yield from inside `step`, each for a different time. Each round has a new thread. */
#include <pthread.h>
#include <ucontext.h>

#include "stopwatch.h"

enum { COROUTINES = 3, ROUNDS = 24 };

static ucontext_t scheduler, contexts[COROUTINES];
static char stacks[COROUTINES][64 << 10];
static struct stopwatch watch = {"step"};
static int finished[COROUTINES];
static unsigned order;

APART void step(int id) {
  for (int i = 0; i <= id; i++) swapcontext(&contexts[id], &scheduler);
  order = order * 31 + id;
}

static void run(int id) {
  for (int i = 0; i < ROUNDS / (id + 1); i++) {
    long long start = now_ns();
    step(id);
    count_since(&watch, start);
  }
  finished[id] = 1;
}

static void *schedule(void *unused) {
  for (int id = 0; id < COROUTINES; id++) {
    if (!finished[id]) swapcontext(&scheduler, &contexts[id]);
    spin(200000);
  }
  return unused;
}

int main(void) {
  for (int id = 0; id < COROUTINES; id++) {
    getcontext(&contexts[id]);
    contexts[id].uc_stack = (stack_t){.ss_sp = stacks[id], .ss_size = sizeof stacks[id]};
    contexts[id].uc_link = &scheduler;
    makecontext(&contexts[id], (void (*)(void))run, 1, id);
  }
  for (int round = 0; round <= ROUNDS; round++) {
    pthread_t thread;
    pthread_create(&thread, NULL, schedule, NULL);
    pthread_join(thread, NULL);
  }
  report(&watch);
  printf("result %u\n", order);
}
