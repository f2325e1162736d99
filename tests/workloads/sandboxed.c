/* Leaks 8 MiB in `leak` under a seccomp filter that allows only what it needs itself. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

static void *volatile last;

__attribute__((noipa)) static void leak(void) {
  for (int i = 0; i < 2048; i++) {
    last = malloc(4096);
    for (volatile int work = 0; work < 20000; work++) {}
  }
}

int main(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_brk), ALLOW(SYS_read), ALLOW(SYS_write),
      ALLOW(SYS_exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
  };
  char go;
  last = malloc(1);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules})) return 1;
  if (read(0, &go, 1) < 0) return 1;
  leak();
  return write(1, "survived\n", 9) != 9;
}
