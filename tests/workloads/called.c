/* Functions for `trace --calls`. Its first argument chooses what it does. */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stopwatch.h"

APART long long wide(int small, long long large, const char *text, short last, unsigned far) {
  return large + small + last + far + (text != NULL);
}

APART double real(float narrow, double broad, int count, float after) {
  return narrow * broad + count - after;
}

APART unsigned step(unsigned value) { return value % 3 ? value * 5 + 1 : value / 3 + 7; }

APART unsigned pass(unsigned value) {
  for (int i = 0; i < 400; i++) value = value * 33 + (value >> 7);
  return value & 1 ? step(value) : step(value >> 1) + 1;
}

APART void work(int rounds) { spin(rounds); sink++; }

static int arguments(void) {
  printf("%lld\n", wide(-7, -5000000000LL, (const char *)0x1234, -2, 4000000000u));
  printf("%g\n", real(1.5f, -2.25, 3, 0.125f));
  return 0;
}

/* Each process and the plugin make a known number of calls. */
static int family(char **argv) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (!fork()) _exit(step(1) == 0);
  if (!fork()) execl(argv[0], argv[0], "once", NULL);
  while (wait(NULL) > 0) continue;
  for (int i = 0; i < 2; i++) {
    void *plugin = dlopen(argv[2], RTLD_NOW);
    ((void (*)(void))dlsym(plugin, "plugin_work"))();
    dlclose(plugin);
  }
  pthread_mutex_lock(&lock);
  return ioctl(-1, 0x5401) != -1;
}

static void on_timer(int unused) { spin(20000); sink++; }

/* It prints each call's own time. With `signals`, a handler keeps interrupting the probes. */
static int timed(int has_signals) {
  signal(SIGALRM, on_timer);
  if (has_signals) setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 700}}, NULL);
  for (int i = 0; i < (has_signals ? 8000 : 20); i++) {
    long long start = now_ns();
    work(has_signals ? 1000 : 1000 * i);
    if (!has_signals) printf("%lld\n", now_ns() - start);
  }
  return 0;
}

static int sandboxed(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  step(1);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 1;
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules})) return 1;
  printf("sandboxed %u\n", step(2));
  fflush(stdout);
  return getchar() != EOF;
}

/* Every round must give what the first gave, until the file `stop` exists. */
static void *check_rounds(void *expected) {
  while (access("stop", F_OK) != 0) {
    unsigned value = 1;
    for (int i = 0; i < 20000; i++) value = pass(value);
    if (value != *(unsigned *)expected) abort();
  }
  return NULL;
}

static int busy(int threads) {
  pthread_t ids[8];
  unsigned expected = 1;
  for (int i = 0; i < 20000; i++) expected = pass(expected);
  signal(SIGALRM, on_timer);
  ualarm(20000, 20000);
  for (int i = 0; i < threads; i++) pthread_create(&ids[i], NULL, check_rounds, &expected);
  puts("ready");
  fflush(stdout);
  for (int i = 0; i < threads; i++) pthread_join(ids[i], NULL);
  return puts("right") < 0;
}

static int hot(void) {
  unsigned value = 0;
  for (int i = 0; i < 20; i++) {
    for (int j = 0; j < 200000; j++) value += step(j);
    work(10);
  }
  return printf("%u\n", value) < 0;
}

/* It prints the mean time of a call, in a burst that is too short to be let go. */
static int cost(int calls) {
  long long start = now_ns();
  for (int i = 0; i < calls; i++) sink = step(i);
  return printf("each %lld\n", (now_ns() - start) / calls) < 0;
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  if (!strcmp(mode, "arguments")) return arguments();
  if (!strcmp(mode, "family")) return family(argv);
  if (!strcmp(mode, "timed") || !strcmp(mode, "signals")) return timed(*mode == 's');
  if (!strcmp(mode, "sandboxed")) return sandboxed();
  if (!strcmp(mode, "busy")) return busy(atoi(argv[2]));
  if (!strcmp(mode, "cost")) return cost(atoi(argv[2]));
  if (!strcmp(mode, "shell")) return system(argv[0]);
  if (!strcmp(mode, "hot")) return hot();
  return step(2) == 0;
}
