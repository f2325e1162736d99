/* Stacks that the kernel's dump cannot hold. Each way into `work` has a leaf of its own, so a false caller shows. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "deadline.h"

#define KEEP __attribute__((noinline, noipa))
#define WORK(name) KEEP void name(const char *data) { for (int i = 0; i < 200000; i++) sink += data[i & 3]; }

static volatile unsigned sink;
static void *volatile heap;
WORK(work) WORK(work_for_left) WORK(work_for_right) WORK(work_in_sparse)

KEEP void descend(int depth) {
  char level[1000];
  memset(level, depth, sizeof level);
  if (depth) descend(depth - 1); else work(level);
  sink++;
}

KEEP void large(void (*leaf)(const char *)) {
  char block[100000];
  memset(block, sink, sizeof block);
  leaf(block);
  sink++;
}

KEEP void sparse(void) {
  char line[200000];
  snprintf(line, sizeof line, "%u", sink);
  work_in_sparse(line);
  sink++;
}

/* Their frames are equal, so a dump cannot tell them apart. */
KEEP void left(void) { large(work_for_left); sink++; }
KEEP void right(void) { large(work_for_right); sink++; }

KEEP void twice(void) { large(work); sink++; large(work); sink++; }

/* It saves its return address where `large` does. */
KEEP void small(void) { work("none"); sink++; }

KEEP void *in_thread(void *seconds) {
  for (long long end = in_seconds(atoi(seconds)); is_before(end);) sparse();
  return 0;
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  if (!strcmp(arguments[1], "thread")) {
    pthread_t thread;
    /* The thread's stack comes just below this, and the kernel makes one mapping of the two. */
    heap = malloc(16 << 20);
    pthread_create(&thread, 0, in_thread, arguments[2]);
    return pthread_join(thread, 0);
  }
  for (long long end = in_seconds(atoi(arguments[2])); is_before(end);) {
    if (!strcmp(arguments[1], "recursion")) descend(300);
    if (!strcmp(arguments[1], "turns")) left(), right();
    if (!strcmp(arguments[1], "twice")) twice();
    if (!strcmp(arguments[1], "mixed")) large(work_for_left), small();
  }
  return 0;
}
