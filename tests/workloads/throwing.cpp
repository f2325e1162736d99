// Throws through destructors and a rethrow. `left` and `right` have equal frames, and each throws
// in a thread of its own name, so a false caller shows.
#include <cstdlib>
#include <stdexcept>
#include <sys/prctl.h>

#include "deadline.h"

#define KEEP __attribute__((noinline, noipa))

static volatile unsigned sink;
struct Guard { KEEP ~Guard() { sink = sink + 1; } };

KEEP void fail() { if (sink != ~0u) throw std::invalid_argument("no"); }
KEEP void left() { Guard guard; volatile char room[64]; room[0] = 0; fail(); sink = room[0]; }
KEEP void right() { Guard guard; volatile char room[64]; room[0] = 1; fail(); sink = room[0]; }
KEEP void pass_on(bool is_left) { try { is_left ? left() : right(); } catch (...) { throw; } }

int main(int, char **arguments) {
  bool is_left = false;
  for (long long end = in_seconds(std::atoi(arguments[1])); is_before(end);) {
    is_left = !is_left;
    prctl(PR_SET_NAME, is_left ? "left" : "right");
    for (int i = 0; i < 20; i++) try { pass_on(is_left); } catch (const std::exception &) { sink = sink + 1; }
  }
}
