/* One function for each kind of frame. All spend their time in `burn`, so each has a known chain.
 *
 *   frames step      stops for a debugger, then runs each once, briefly
 *   frames SECONDS   runs them all in a loop, here and in a second thread
 */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "deadline.h"

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noinline, noipa))
#endif

/* A jump between ARM and Thumb code goes through a veneer that the linker writes. */
#if defined __thumb__
#define OTHER_MODE __attribute__((target("arm")))
#elif defined __arm__
#define OTHER_MODE __attribute__((target("thumb")))
#else
#define OTHER_MODE
#endif

static volatile unsigned sink, rounds = 1, zero;
static void *volatile escaped;

KEEP void burn(void) {
  for (unsigned n = rounds; n; n--) sink = sink * 33 + n;
}

KEEP void with_alloca(unsigned size) {
  escaped = alloca(size);
  burn();
  sink++;
}

KEEP void with_alloca_on_one_path(unsigned wanted) {
  if (wanted) escaped = alloca(64);
  burn();
  sink++;
}

KEEP void with_array(unsigned size) {
  for (unsigned i = 1; i < 3; i++) {
    char array[size * i];
    escaped = array;
    burn();
  }
  sink++;
}

KEEP void with_large_frame(void) {
  volatile char large[9000];
  large[0] = large[4096] = large[8192] = large[8999] = 1;
  escaped = (void *)large;
  burn();
  sink += large[0];
}

KEEP void with_aligned_frame(void) {
  _Alignas(64) char aligned[64];
  escaped = aligned;
  burn();
  sink++;
}

KEEP void with_varargs(int count, ...) {
  va_list arguments;
  va_start(arguments, count);
  while (count--) sink += va_arg(arguments, int);
  va_end(arguments);
  burn();
  sink++;
}

KEEP double with_floats(double a, double b) {
  burn();
  return a * b + sink;
}

KEEP void with_late_prologue(unsigned wanted) {
  if (!wanted) return;
  burn();
  sink += wanted;
}

KEEP void with_switch(unsigned which) {
  switch (which) {
    case 0: sink += 3; break;
    case 1: burn(); break;
    case 2: sink ^= 5; burn(); break;
    case 3: sink *= 7; break;
    case 4: burn(); sink -= 11; break;
    case 5: sink >>= 1; break;
  }
  sink++;
}

KEEP void with_computed_goto(unsigned next) {
  static void *const labels[] = {&&first, &&second, &&last};
  goto *labels[next];
first:
  burn();
  goto *labels[1 + zero];
second:
  sink++;
  burn();
  goto *labels[2 + zero];
last:
  sink++;
}

KEEP OTHER_MODE void in_other_mode(void) {
  burn();
  sink++;
}

KEEP void through_veneer(void) { in_other_mode(); }

KEEP int compare(const void *a, const void *b) {
  burn();
  return *(const int *)a - *(const int *)b;
}

KEEP void through_libc(void) {
  int values[] = {2, 1};
  char from[80] = "text", to[80];
  qsort(values, 2, sizeof *values, compare);
  escaped = memcpy(to, from, 70 + zero);
  sink += strlen(to) + getppid() + syscall(SYS_getpid);
  sink += (sink | 1ull << 40) / (3 + zero);
}

KEEP void plain_handler(int number) {
  burn();
  sink += number;
}

KEEP void info_handler(int number, siginfo_t *info, void *context) {
  (void)info, (void)context;
  burn();
  raise(SIGUSR1);
  sink += number;
}

KEEP void raiser(int number) {
  raise(number);
  sink++;
}

KEEP void run_each(void) {
  with_alloca(40 + zero);
  with_alloca_on_one_path(zero);
  with_alloca_on_one_path(1 + zero);
  with_array(24 + zero);
  with_large_frame();
  with_aligned_frame();
  with_varargs(3, 1, 2, 3);
  sink += with_floats(sink, zero) > 1;
  with_late_prologue(zero);
  with_late_prologue(1 + zero);
  for (unsigned which = zero; which < 7; which++) with_switch(which);
  with_computed_goto(zero);
  through_veneer();
  through_libc();
  raiser(SIGUSR1);
  raiser(SIGUSR2);
  sink++;
}

KEEP _Noreturn void leave(void) {
  for (int i = 0; i < 8; i++) burn();
  _exit(0);
}

/* Its last instruction is a call, so the return address lies in whatever comes next. */
KEEP void ends_in_call(void) {
  sink++;
  leave();
}

KEEP void *worker(void *end) {
  while (is_before(*(long long *)end)) run_each();
  return 0;
}

int main(int argc, char **argv) {
  struct sigaction plain = {.sa_handler = plain_handler};
  struct sigaction info = {.sa_sigaction = info_handler, .sa_flags = SA_SIGINFO};
  sigaction(SIGUSR1, &plain, 0);
  sigaction(SIGUSR2, &info, 0);
  if (argc > 1 && !strcmp(argv[1], "step")) {
    raise(SIGTRAP);
    run_each();
  } else {
    long long end = in_seconds(argc > 1 ? atoi(argv[1]) : 2);
    pthread_t thread;
    rounds = 100000;
    pthread_create(&thread, 0, worker, &end);
    do run_each(); while (is_before(end));
    pthread_join(thread, 0);
    rounds *= 10;
  }
  void (*volatile last)(void) = ends_in_call;
  last();
  return 1;
}
