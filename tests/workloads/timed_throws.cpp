// Calls that are left by exceptions and by longjmp, with much other work between them.
// With `linger`, it sleeps after one exception. With `hang`, it sleeps inside a call.
#include <setjmp.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

#include "stopwatch.h"

static const int ROUNDS = 1000000;
static jmp_buf way_out;

APART int parse(int request) {
  if (request < 0) usleep(2000000);
  spin(ROUNDS);
  if (request % 3 == 2) throw std::runtime_error("bad request");
  return request + 1;
}

// It returns from its handler, which no branch leads to.
APART int forgive(int request) {
  try {
    spin(ROUNDS);
    if (request % 2) throw request;
    return 1;
  } catch (int) {
    return 2;
  }
}

APART void bail(int request) {
  spin(ROUNDS);
  if (request % 3 == 2) longjmp(way_out, 1);
  sink++;
}

static stopwatch watches[] = {{"parse"}, {"forgive"}, {"bail"}};
static int caught;

static APART void serve(int request) {
  long long start = now_ns();
  try {
    parse(request);
  } catch (const std::exception &) {
    caught++;
  }
  count_since(&watches[0], start);
}

static APART void serve_in_c(int request) {
  long long start = now_ns();
  if (setjmp(way_out) == 0) bail(request);
  count_since(&watches[2], start);
}

int main(int argc, char **argv) {
  if (argc > 1) {
    serve(strcmp(argv[1], "hang") == 0 ? -1 : 2);
    usleep(strcmp(argv[1], "linger") == 0 ? 2000000 : 0);
    serve(0);
    return 0;
  }
  for (int request = 0; request < 30; request++) {
    serve(request);
    long long start = now_ns();
    forgive(request);
    count_since(&watches[1], start);
    serve_in_c(request);
    spin(2 * ROUNDS);
  }
  for (const stopwatch &watch : watches) report(&watch);
  printf("result %d\n", caught);
}
