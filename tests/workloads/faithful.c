/* Does what instruments are apt to disturb, checks each result, and prints what went wrong.
 * `faithful ROUNDS` starts once its input has a line or ends. Its output is the same in every run. */
#define _GNU_SOURCE
#include "../../include/stackwire-marks.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/wait.h>

#ifdef __arm__
#define TIMED __attribute__((noipa, target("arm")))
#else
#define TIMED __attribute__((noipa))
#endif

enum { BIG = 1 << 19 };
static char out[BIG], in[BIG];
static int ends[2], faults;
static volatile sig_atomic_t handled;
static jmp_buf way_out;

static void expect(int holds, const char *what) {
  if (!holds && ++faults < 10) dprintf(1, "%s (errno %d)\n", what, errno);
}

TIMED unsigned step(unsigned value, int leaves) {
  for (int i = 0; i < 1500000; i++) value = value * 1103515245 + 12345;
  if (leaves) longjmp(way_out, 1);
  return value;
}

/* As many libraries' workers do, it blocks every signal. */
static void *echo(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, 0);
  while (recv(ends[1], in, BIG, MSG_WAITALL) == BIG) {
    step(1, 0);
    expect(send(ends[1], in, 1, 0) == 1, "a small send failed");
  }
  return unused;
}

static void move_much(int zero) {
  char answer;
  expect(read(zero, out, BIG) == BIG, "a read was short");
  expect(write(ends[0], out, BIG) == BIG, "a write was short");
  expect(read(ends[0], &answer, 1) == 1, "a receive was short");
}

static void wait_in_vain(int epoll, int semaphore) {
  struct timespec moment = {0, 100000};
  struct epoll_event event;
  sigset_t never;
  sigemptyset(&never);
  sigaddset(&never, SIGUSR2);
  expect(epoll_wait(epoll, &event, 1, 1) == 0, "epoll_wait failed");
  expect(sigtimedwait(&never, 0, &moment) < 0 && errno == EAGAIN, "sigtimedwait failed");
  if (semaphore >= 0)
    expect(semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &moment) < 0 && errno == EAGAIN, "semtimedop failed");
}

/* The child exits during a wait. Its SIGCHLD is ignored, so it must not end that. */
static void outlive_a_child(int epoll) {
  struct epoll_event event;
  int status;
  pid_t child = fork();
  if (child == 0) {
    usleep(5000);
    _exit(3);
  }
  expect(epoll_wait(epoll, &event, 1, 40) == 0, "a child's exit ended a wait");
  expect(waitpid(child, &status, 0) == child && status == 3 << 8, "a child's status is wrong");
}

static void allocate(unsigned seed) {
  unsigned char *blocks[32];
  for (int i = 0; i < 32; i++) blocks[i] = memset(malloc(100 + seed % 5000), i, 100 + seed % 5000);
  errno = EDOM;
  for (int i = 0; i < 32; i++) {
    blocks[i] = realloc(blocks[i], 6000);
    expect(blocks[i][99] == i && errno == EDOM, "a block or errno has changed");
    free(blocks[i]);
  }
}

static void count(int number) { handled += number == SIGUSR1; }

int main(int argc, char **argv) {
  static unsigned value;
  static int round, left;
  int rounds = atoi(argv[argc - 1]), zero = open("/dev/zero", O_RDONLY), epoll = epoll_create1(0);
  int semaphore = semget(IPC_PRIVATE, 1, 0600);
  pthread_t thread;
  getchar();
  signal(SIGUSR1, count);
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  pthread_create(&thread, 0, echo, 0);
  for (; round < rounds; round++) {
    stackwire_begin("round");
    if (setjmp(way_out) == 0) value = step(value, round % 5 == 4);
    else left++;
    move_much(zero);
    for (int i = 0; i < 4; i++) value = step(value, 0), wait_in_vain(epoll, semaphore);
    if (round % 8 == 0) outlive_a_child(epoll);
    allocate(value);
    raise(SIGUSR1);
    stackwire_end();
  }
  shutdown(ends[0], SHUT_WR);
  pthread_join(thread, 0);
  semctl(semaphore, 0, IPC_RMID);
  printf("%d faults, %d signals, %d jumps, value %u, next descriptor %d\n", faults, handled, left, value, dup(0));
  return 7;
}
