/* Runs each `LIBRARY FUNCTION` pair in turn, at the same address, under a hostile thread name.
 * A last, lone argument is a program to become. */
#include <dlfcn.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
  prctl(PR_SET_NAME, "a;<b> \033[2J\377");
  for (; argc > 2; argc -= 2, argv += 2) {
    void *library = dlopen(argv[1], RTLD_NOW);
    void (*run)(void) = library ? (void (*)(void))dlsym(library, argv[2]) : 0;
    if (!run) return 1;
    run();
    dlclose(library);
  }
  return argc == 2 ? execl(argv[1], argv[1], "1", (char *)0) : 0;
}
