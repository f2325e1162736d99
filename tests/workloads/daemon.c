/* `daemon SECONDS` puts itself in the background, and works there for so long. */
#include <stdlib.h>
#include <unistd.h>
#include "deadline.h"

__attribute__((noipa)) static void serve(void) {
  for (volatile int work = 0; work < 100000; work++) {}
}

int main(int argc, char **argv) {
  if (daemon(0, 0)) return 1;
  for (long long end = in_seconds(atoi(argv[argc - 1])); is_before(end);) serve();
}
