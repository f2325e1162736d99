/* Frames that compilers make only with certain flags, a fiber, and jumps. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "deadline.h"

#define KEEP __attribute__((noinline, noipa))

static volatile unsigned sink;
KEEP void burn(int rounds) { for (int i = 0; i < rounds; i++) sink++; }

/* In Thumb-1 at -Os, a helper of libgcc's picks the case. */
KEEP void choose(unsigned which) {
  switch (which) {
    case 0: burn(1); sink += 3; break;
    case 1: burn(2); sink ^= 5; break;
    case 2: sink -= 7; burn(3); break;
    case 3: burn(4); sink *= 9; break;
    case 4: sink |= 11; burn(5); break;
    case 5: burn(6); sink &= 13; break;
  }
  sink++;
}

#ifdef __ARM_FEATURE_SVE
#include <arm_sve.h>
KEEP void use(svint32_t *vectors) { burn(1000 + svaddv(svptrue_b32(), *vectors) % 2); sink++; }
KEEP void with_vectors(void) { svint32_t one = svdup_s32(sink), two = one; use(&one); use(&two); sink++; }
#else
KEEP void with_vectors(void) { abort(); }
#endif

static ucontext_t outside, fiber;
KEEP void in_fiber(void) { for (;;) burn(20000), swapcontext(&fiber, &outside); }

KEEP void hand_over(void) { swapcontext(&fiber, &outside); sink++; }
KEEP void produce(void) { for (;;) hand_over(); }
KEEP void in_busy_fiber(void) { produce(); sink++; }
KEEP void resume(void) { swapcontext(&outside, &fiber); sink++; }
KEEP void consume(void) { for (int i = 0; i < 1000; i++) resume(); }

/* Their frames are equal, and nothing but the stack's base lies above them. Each names its thread, so a false one shows. */
#define FIRST(name) KEEP void name(void) { \
  prctl(PR_SET_NAME, #name); \
  for (int i = 0; i < 300; i++) burn(400), swapcontext(&fiber, &outside); \
  sink++; \
}
FIRST(ping) FIRST(pong)

/* Each stack lies below a guard page, as when a pool maps them in a row. */
KEEP void run_both(int on_one_stack) {
  enum { SIZE = 64 << 10 };
  static char *stacks;
  if (!stacks) stacks = mmap(0, 4 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int turn = 0; turn < 2; turn++) {
    fiber.uc_stack = (stack_t){.ss_sp = stacks + (on_one_stack ? 0 : 2 * SIZE * turn), .ss_size = SIZE};
    fiber.uc_link = &outside;
    mprotect(fiber.uc_stack.ss_sp, SIZE, PROT_READ | PROT_WRITE);
    makecontext(&fiber, turn ? pong : ping, 0);
    for (int i = 0; i <= 300; i++) resume();
  }
}

static jmp_buf landing;
KEEP void leap(void) { longjmp(landing, 1); }
KEEP void try_once(void) { if (!setjmp(landing)) leap(); sink++; }

KEEP void probed(void) { burn(200000); sink++; }
KEEP void calls_probed(void) { probed(); sink++; }

int main(int count, char **arguments) {
  if (count != 2) return 2;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = malloc(64 << 10), .ss_size = 64 << 10};
  makecontext(&fiber, strcmp(arguments[1], "contexts") ? in_fiber : in_busy_fiber, 0);
  for (long long end = in_seconds(1); is_before(end);) {
    if (!strcmp(arguments[1], "switch")) for (int i = 0; i < 10000; i++) choose(i & 7);
    if (!strcmp(arguments[1], "vectors")) for (int i = 0; i < 100; i++) with_vectors();
    if (!strcmp(arguments[1], "fiber")) swapcontext(&outside, &fiber);
    if (!strcmp(arguments[1], "contexts")) consume();
    if (!strcmp(arguments[1], "two-stacks")) run_both(0);
    if (!strcmp(arguments[1], "one-stack")) run_both(1);
    if (!strcmp(arguments[1], "jumps")) for (int i = 0; i < 10000; i++) try_once();
    if (!strcmp(arguments[1], "probed")) calls_probed();
  }
  return 0;
}
