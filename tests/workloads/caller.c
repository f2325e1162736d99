/* For each line in /tmp/go, one thread makes 1,000 getppid calls on CPU 0 and another 2,000 on CPU 1.
 * Then /tmp/done is opened and closed. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
static pthread_barrier_t both;

static void round_on(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  pthread_barrier_wait(&both);
  for (int calls = 1000 * (cpu + 1); calls > 0; calls--) syscall(SYS_getppid);
  pthread_barrier_wait(&both);
}

static void *second(void *unused) { for (;;) round_on(1); return unused; }

int main(void) {
  pthread_t thread;
  char line;
  pthread_barrier_init(&both, 0, 2);
  pthread_create(&thread, 0, second, 0);
  for (int go = open("/tmp/go", O_RDWR); read(go, &line, 1) == 1;) {
    round_on(0);
    close(open("/tmp/done", O_WRONLY));
  }
}
