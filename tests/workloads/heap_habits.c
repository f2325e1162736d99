/* Ways to use a heap, one for each first argument. The functions' names say what they hold at the end. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#define APART __attribute__((noipa))
#define MIB (1L << 20)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define IN_CHILD(work) do { if (!fork()) { work; _exit(0); } wait(0); } while (0)

static void *volatile sink;
static volatile size_t too_much = -8192;

APART void handle_request(void) { sink = malloc(MIB); }
APART void remember_client(void) { sink = malloc(256 << 10); }
APART void small_errand(void) { sink = malloc(2048); }
APART void fill_cache(void) { sink = malloc(256 << 10); }
APART void leak_late(void) { sink = malloc(256 << 10); }
APART void worker_keeps_2(void) { sink = malloc(2 * MIB); }

APART void churn_keeps_0(void) {
  for (int i = 1; i <= 30000; i++) {
    free(sink = malloc(1000));
    if (i % 20 == 0) usleep(1000);
  }
}

APART void failed_realloc_keeps_3(void) {
  if (realloc(sink = malloc(3 * MIB), too_much)) abort();
}

APART void failed_calls_keep_4(void) {
  char *pages = mmap(0, 4 * MIB, WRITABLE, ANONYMOUS, -1, 0);
  if (mremap(pages, 4 * MIB, too_much, 0) != MAP_FAILED || !munmap(pages, too_much)) abort();
}

APART void commit_keeps_6(void) {
  char *pages = mmap(0, 100 * MIB, PROT_NONE, ANONYMOUS, -1, 0);
  if (mprotect(pages, 2 * MIB, WRITABLE) || mprotect(pages, 6 * MIB, WRITABLE)) abort();
}

APART void file_keeps_0(void) {
  if (mremap(mmap(0, MIB, PROT_READ, MAP_SHARED, memfd_create("file", 0), 0), MIB, 8 * MIB, MREMAP_MAYMOVE) == MAP_FAILED) abort();
}

APART void decommit_keeps_0(void) {
  sink = mmap(mmap(0, 8 * MIB, WRITABLE, ANONYMOUS, -1, 0), 8 * MIB, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
}

APART void *configuration_keeps_0(void) { return sink = malloc(5 * MIB); }
APART void *daemon_keeps_1(void) { return sink = malloc(MIB); }
APART void *message_keeps_0(void) { return sink = malloc(MIB); }

APART void sparse_table(void) { memset(sink = mmap(0, 64 * MIB, WRITABLE, ANONYMOUS, -1, 0), 1, 2 * MIB); }
APART void full_table(void) { memset(sink = malloc(8 * MIB), 1, 8 * MIB); }

static void serve(void) {
  for (int i = 0; i < 40; i++) {
    IN_CHILD(handle_request());
    remember_client(), usleep(5000);
  }
}

/* The parent has drawn its distance to the next sample before it forks. */
static void run_errands(void) {
  remember_client();
  for (int i = 0; i < 1000; i++) IN_CHILD(small_errand());
}

static void leak_in_the_last_fifth(void) {
  for (int i = 0; i < 100; i++) {
    if (i == 0) worker_keeps_2();
    if (i >= 30 && i < 40) fill_cache();
    if (i >= 80) leak_late();
    usleep(5000);
  }
}

static void become_daemon(void) {
  void *configuration = configuration_keeps_0();
  daemon_keeps_1();
  if (daemon(1, 1)) abort();
  free(configuration), usleep(50000);
}

static void call_plugin(int flags, void *message) {
  void *plugin = dlopen("libplugin.so", RTLD_NOW | flags);
  if (!plugin) abort();
  ((void (*)(void *))dlsym(plugin, "plugin_keeps_6"))(message);
}

static void start_odd_children(char *program) {
  IN_CHILD(execle(program, program, "worker", (char *)0, (char *[]){0}));
  IN_CHILD(if (unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET)) abort(); execl(program, program, "worker", (char *)0));
  IN_CHILD(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}); worker_keeps_2());
}

/* For each line of its input, it starts a worker that allocates once it has had a line too. */
static void start_workers(char *program) {
  for (char line; read(0, &line, 1) == 1 && line == '\n';) IN_CHILD(execl(program, program, "patient-worker", (char *)0));
}

int main(int argc, char **argv) {
  char *way = argv[argc > 1], line;
  if (!strcmp(way, "serve")) serve();
  if (!strcmp(way, "handler")) handle_request();
  if (!strcmp(way, "errands")) run_errands();
  if (!strcmp(way, "churn")) churn_keeps_0();
  if (!strcmp(way, "late")) leak_in_the_last_fifth();
  if (!strcmp(way, "failures")) failed_realloc_keeps_3(), failed_calls_keep_4(), commit_keeps_6(), file_keeps_0(), decommit_keeps_0();
  if (!strcmp(way, "daemon")) become_daemon();
  if (!strcmp(way, "deep")) call_plugin(RTLD_DEEPBIND, message_keeps_0());
  if (!strcmp(way, "deep-alone")) call_plugin(RTLD_DEEPBIND, 0);
  if (!strcmp(way, "plugin")) call_plugin(0, message_keeps_0());
  if (!strcmp(way, "children")) start_odd_children(argv[0]);
  if (!strcmp(way, "service")) start_workers(argv[0]);
  if (!strcmp(way, "worker")) worker_keeps_2();
  if (!strcmp(way, "patient-worker")) while (read(0, &line, 1) == 1 && line == '\n') worker_keeps_2();
  if (!strcmp(way, "tables")) sparse_table(), full_table(), pause();
}
