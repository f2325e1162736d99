/* The C half of mixed.cpp. Compiled as C it gets no unwind tables, so the linker covers all of its
 * functions with one `cantunwind` entry. */
#ifdef __cplusplus
extern "C" void c_outer(void (*callback)(void));
#else
static volatile unsigned sink;

__attribute__((noinline, noipa)) void c_inner(void (*callback)(void)) {
  callback();
  sink++;
}

__attribute__((noinline, noipa)) void c_outer(void (*callback)(void)) {
  c_inner(callback);
  sink++;
}
#endif
