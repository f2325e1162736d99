/* Runs a command with its output discarded, and prints the nanoseconds that it took. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
  int status = 1;
  long long start = now();
  if (argc > 1 && !fork()) {
    dup2(open("/dev/null", O_WRONLY), 1);
    _exit(execvp(argv[1], argv + 1));
  }
  wait(&status);
  printf("%lld\n", now() - start);
  return status != 0;
}
