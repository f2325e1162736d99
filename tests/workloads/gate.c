/* A fixed amount of work in three functions. With -DSLOWER, `parse` makes the whole 3% slower. */
#include <stdlib.h>
#define KEEP __attribute__((noinline, noipa))
#ifdef SLOWER
#define PARSE_STEPS 13000
#else
#define PARSE_STEPS 10000
#endif
static volatile unsigned sink;
#define WORK(steps) for (unsigned n = (steps); n; n--) sink = sink * 33 + n
KEEP void parse(unsigned scale) { WORK(PARSE_STEPS * scale); }
KEEP void filter(unsigned scale) { WORK(55000 * scale); }
KEEP void encode(unsigned scale) { WORK(35000 * scale); }
int main(int argc, char **argv) {
  for (int round = argc > 1 ? atoi(argv[1]) : 10; round; round--) {
    parse(143);
    filter(143);
    encode(143);
  }
  return 0;
}
