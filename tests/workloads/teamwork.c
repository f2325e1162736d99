/* A healthy program: four threads share uneven work, and meet after each round. */
#include <pthread.h>

static pthread_barrier_t meeting;
static volatile unsigned sink;

static void *work(void *unused) {
  for (int round = 0; round < 24; round++) {
    for (int i = 0; i < (round % 10 == 7 ? 1500000 : 300000); i++) sink += i;
    pthread_barrier_wait(&meeting);
  }
  return unused;
}

int main(void) {
  pthread_t ids[4];
  pthread_barrier_init(&meeting, NULL, 4);
  for (int i = 0; i < 4; i++) pthread_create(&ids[i], NULL, work, NULL);
  for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
  return 0;
}
