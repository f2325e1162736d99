/* A library that `called.c` loads later. Its constructor is the first to call its function. */
#include <stdlib.h>

void *volatile kept;

__attribute__((noinline)) void plugin_work(void) { kept = malloc(4321); }

__attribute__((constructor)) static void start(void) { plugin_work(); }
