/* Threads with names that are markup, separators, escapes and not UTF-8. Each does fixed work. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#define KEEP __attribute__((noinline, noipa))
static volatile unsigned sink;
static unsigned mix_rounds, filter_rounds;
KEEP void mix(unsigned n) {
  while (n--) sink = sink * 33 + n;
}
KEEP void filter(unsigned n) {
  while (n--) sink = sink * 31 - n;
}
KEEP void *worker(void *name) {
  prctl(PR_SET_NAME, name);
  mix(mix_rounds);
  filter(filter_rounds);
  return 0;
}
int main(int argc, char **argv) {
  char *names[] = {"</script><b>", "a;b \"c\"|`d`", "\033[2J\n\377\376"};
  pthread_t thread;
  if (argc != 3) return 2;
  mix_rounds = atoi(argv[1]) * 1000000u;
  filter_rounds = atoi(argv[2]) * 1000000u;
  for (int i = 0; i < 3; i++) {
    pthread_create(&thread, 0, worker, names[i]);
    pthread_join(thread, 0);
  }
  return 0;
}
