/* Generates code that calls back into C, then replaces it at the same address under another name.
   With "map" or "dump" it says so in a perf map or a jitdump.
   With "built-in" it runs code of its own file, and names that in a perf map only afterwards. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "deadline.h"

#define KEEP __attribute__((noinline, noipa))
#define WORK(name) KEEP void name(void) { for (int i = 0; i < 100000; i++) sink++; }

/* Each makes a frame record, and calls its argument. */
#ifdef __aarch64__
static const uint32_t CODE[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
static const uint32_t CODE[] = {0xe92d4800, 0xe1a0b00d, 0xe12fff30, 0xe8bd8800};
#endif

static volatile unsigned sink;
WORK(for_first) WORK(for_second)
__attribute__((section("built_in"))) WORK(built_in_work)
extern char __start_built_in[], __stop_built_in[];

static void announce(const char *how, int file, void *code, const char name[8]) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  struct { uint32_t kind, size; uint64_t time; uint32_t pid, tid; uint64_t vma, address, length, index; char name[8]; } load = {
      0, sizeof load + sizeof CODE, now.tv_sec * 1000000000ull + now.tv_nsec, getpid(), getpid(),
      (uintptr_t)code, (uintptr_t)code, sizeof CODE, name[0], ""};
  strcpy(load.name, name);
  if (!strcmp(how, "map")) dprintf(file, "%lx %zx %s\n", (unsigned long)code, sizeof CODE, name);
  if (!strcmp(how, "dump")) sink += write(file, &load, sizeof load) + write(file, CODE, sizeof CODE);
}

static int open_names(const char *how) {
  char path[32];
  snprintf(path, sizeof path, !strcmp(how, "map") ? "/tmp/perf-%d.map" : "/tmp/jit-%d.dump", getpid());
  int file = strcmp(how, "none") ? open(path, O_CREAT | O_TRUNC | O_RDWR, 0644) : -1;
  if (!strcmp(how, "dump")) {
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
    sink += write(file, header, sizeof header);
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  }
  return file;
}

KEEP void run(void *code, void (*work)(void)) {
  for (long long end = in_seconds(1); is_before(end);) ((void (*)(void (*)(void)))code)(work);
}

static int run_built_in(void) {
  for (long long end = in_seconds(1); is_before(end);) built_in_work();
  size_t size = __stop_built_in - __start_built_in;
  return dprintf(open_names("map"), "%lx %zx Builtin:Work\n", (unsigned long)__start_built_in, size) < 0;
}

int main(int count, char **arguments) {
  if (count != 2) return 2;
  char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!strcmp(arguments[1], "built-in")) return run_built_in();
  int file = open_names(arguments[1]);
  memcpy(code, CODE, sizeof CODE);
  __builtin___clear_cache(code, code + sizeof CODE);
  announce(arguments[1], file, code, "first\0\0");
  run(code, for_first);
  announce(arguments[1], file, code, "second\0");
  run(code, for_second);
  return 0;
}
