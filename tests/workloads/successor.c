/* Makes large writes while its children exit. Then a thread that is not the first runs `echo`,
 * which prints how many were short. */
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static char block[1 << 20], count[16];
static int ends[2];

static void *drain(void *unused) {
  static char piece[1 << 16];
  while (read(ends[1], piece, sizeof piece) > 0) {}
  execl("/bin/echo", "echo", count, "short", NULL);
  return unused;
}

int main(void) {
  pthread_t thread;
  int cut = 0;
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  pthread_create(&thread, 0, drain, 0);
  for (int round = 0; round < 20; round++) {
    if (fork() == 0) _exit(0);
    cut += write(ends[0], block, sizeof block) != sizeof block;
    wait(0);
  }
  sprintf(count, "%d", cut);
  shutdown(ends[0], SHUT_WR);
  pthread_join(thread, 0);
  return 1;
}
