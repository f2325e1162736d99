/* `leased FILE` maps a file as code, and for two seconds of work keeps anyone else from opening it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include "deadline.h"

int main(int argc, char **argv) {
  int file = open(argv[argc - 1], O_RDONLY);
  signal(SIGIO, SIG_IGN);
  if (fcntl(file, F_SETLEASE, F_WRLCK) || mmap(0, 4096, PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED) return 1;
  for (long long end = in_seconds(2); is_before(end);)
    for (volatile int work = 0; work < 100000; work++) {}
  return fcntl(file, F_SETLEASE, F_UNLCK);
}
