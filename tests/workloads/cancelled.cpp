// Cancels threads that keep writing, and counts the destructors that run.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>

static int destroyed;

struct Guard {
  ~Guard() { destroyed++; }
};

static void *keep_writing(void *) {
  Guard guard;
  for (int sink = open("/dev/null", O_WRONLY); write(sink, "x", 1) == 1;) continue;
  return nullptr;
}

int main() {
  for (int round = 0; round < 20; round++) {
    pthread_t thread;
    pthread_create(&thread, nullptr, keep_writing, nullptr);
    usleep(1000 + 37 * round);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
  }
  std::printf("%d destroyed\n", destroyed);
}
