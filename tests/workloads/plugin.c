/* A library with one exported function, PLUGIN, which spends its time in a static one. */
static volatile unsigned sink;
__attribute__((noinline, noipa)) static void hidden(unsigned n) { while (n--) sink = sink * 33 + n; }
void PLUGIN(void) { hidden(20000000); sink++; }
