/* Handlers on sigaltstack. Usage: ticking one|turns|faults */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "deadline.h"

#define KEEP __attribute__((noinline, noipa))
#define BURN(rounds) for (int i = 0; i < rounds; i++) sink++

static volatile unsigned sink;
static char *page;
static const char *volatile side;

/* Each caller has a burner of its own in the handler, so a false one shows. */
KEEP void for_left(void) { BURN(800000); }
KEEP void for_right(void) { BURN(800000); }
KEEP void handler(int number) {
  if (number == SIGSEGV) mprotect(page, 4096, PROT_READ | PROT_WRITE);
  if (*side == 'l') for_left(); else for_right();
  sink++;
}

KEEP void work(volatile char *place, int rounds) { *place = 1; BURN(rounds); }
KEEP void shared(const char *name, char *place, int rounds) { side = name; work(place, rounds); sink++; }

/* Their frames are equal. */
KEEP void left(char *place, int rounds) { shared("left", place, rounds); sink++; }
KEEP void right(char *place, int rounds) { shared("right", place, rounds); sink++; }

int main(int count, char **arguments) {
  static char other[1 << 16], plain;
  if (count != 2) return 2;
  int has_faults = !strcmp(arguments[1], "faults"), has_turns = !strcmp(arguments[1], "turns");
  page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  side = "left";
  sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, 0);
  sigaction(has_faults ? SIGSEGV : SIGVTALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
  if (!has_faults) setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
  for (long long end = in_seconds(2); is_before(end);) {
    /* With faults, only `left` is ever sampled in `work`, and only `right` gets a signal. */
    left(&plain, 1000000);
    if (has_turns) right(&plain, 1000000);
    if (has_faults) mprotect(page, 4096, PROT_NONE), right(page, 0);
  }
  return 0;
}
