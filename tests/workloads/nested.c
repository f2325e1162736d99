/* Calls `outer` 300 times, which calls `descend` 3 deep. All the time is spent at the bottom. */
#define APART __attribute__((noipa))
static volatile unsigned sink;

APART void burn(void) {
  for (int i = 0; i < 100000; i++) sink = sink * 33 + i;
}

APART void descend(int depth) {
  depth ? descend(depth - 1) : burn();
  sink++;
}

APART void outer(void) {
  descend(2);
  sink++;
}

int main(void) {
  for (int i = 0; i < 300; i++) outer();
}
