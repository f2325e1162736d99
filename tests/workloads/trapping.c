/* Many threads that do nothing but call one function. */
#include <pthread.h>
#include <unistd.h>

__attribute__((noipa)) int step(int value) { return value * 3 + 1; }

static void *call(void *unused) {
  for (int value = 0;;) value = step(value);
  return unused;
}

int main(void) {
  pthread_t thread;
  if (nice(19) < 0) return 1;
  for (int count = 0; count < 64; count++) pthread_create(&thread, 0, call, 0);
  pause();
}
