/* Runs the statements in its argument. It is built together with SQLite's own source. */
#include <stdio.h>

#include "sqlite3.h"

static int print_row(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++) printf("%s%c", values[i] ?: "", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(int argc, char **argv) {
  sqlite3 *database;
  return argc < 2 || sqlite3_open(":memory:", &database) ||
         sqlite3_exec(database, argv[1], print_row, NULL, NULL) || sqlite3_close(database);
}
