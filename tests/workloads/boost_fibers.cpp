// Two Boost.Context fibers with equal frames. Each names its thread, so a false caller shows.
#include <boost/context/fiber.hpp>
#include <sys/prctl.h>

#include "deadline.h"

using boost::context::fiber;

#define KEEP extern "C" __attribute__((noinline, noipa))

static volatile unsigned sink;
KEEP void burn(int rounds) { for (int i = 0; i < rounds; i++) sink++; }
KEEP void hand_over(fiber &to) { to = std::move(to).resume(); sink++; }

#define TASK(name) KEEP void name(fiber &outside) { \
  prctl(PR_SET_NAME, #name); \
  for (int i = 0; i < 3000; i++) burn(200), hand_over(outside); \
  sink++; \
}
TASK(ping) TASK(pong)

KEEP void run(void (*task)(fiber &)) {
  fiber inside([task](fiber &&outside) { task(outside); return std::move(outside); });
  while (inside) hand_over(inside);
}

int main() {
  for (long long end = in_seconds(2); is_before(end);) run(ping), run(pong);
}
