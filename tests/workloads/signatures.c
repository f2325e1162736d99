// Calls that test the calling conventions. Each `//=` line says what a tracer must show:
// `~` marks a value that optimization may hide, `|` and `or` part alternatives, and `_` is anything.

#include <stdbool.h>

#include "entry_traps.h"

#define CALLED __attribute__((noinline, noclone))
#define LOCAL static __attribute__((noinline))
// An argument that is never read need not be passed.
#define USE(x) do { volatile __typeof__(x) copy = x; one = 1; } while (0)

enum mode { OFF = -1, SLOW, FAST = 200 };
struct small { short a, b; };
struct triple { int a, b, c; };
struct large { long long a[5]; };
struct point { float x, y[2]; };
struct mixed { float x; int y; };
union either { double a, b[2]; };
typedef int lanes __attribute__((vector_size(16)));

volatile int one = 1;

//= narrow: -3, 250, -300, ~true, ~'x', OFF, FAST -> -7
CALLED short narrow(int8_t a, uint8_t b, short c, bool d, char e, enum mode f, enum mode g) {
    USE(a); USE(b); USE(c); USE(d); USE(e); USE(f); USE(g);
    return -7 * one;
}

//= wide: 1, -5000000000, 2, 18446744073709551615, 3 -> -4999999999
CALLED long long wide(int a, long long b, int c, uint64_t d, int e) {
    USE(c); USE(d); USE(e);
    return a + b;
}

//= pointers: 0x1234, NULL, 0x40, 9 -> 0x123d
CALLED const char *pointers(const char *a, struct large *const *b, int (*c)(void *), size_t d) {
    USE(b); USE(c);
    return a + d;
}

//= back_fill: ~0.1, ~2.5, ~-3.0, 4 -> 5.0
CALLED double back_fill(float a, double b, float c, int d) {
    USE(a); USE(c); USE(d);
    return b * 2;
}

//= spill: ~1.0, ~2.0, ~3.0, ~4.0, ~5.0, ~6.0, ~7.0, ~8.0, ~9.0, ~10.0, 11 -> 10.0
CALLED float spill(float a, double b, double c, double d, double e, double f, double g, double h,
                   double i, float j, int k) {
    USE(a); USE(b); USE(c); USE(d); USE(e); USE(f); USE(g); USE(h); USE(i); USE(k);
    return j;
}

//= aggregates: {...}, {...}, ~1.5, {...}, 2, {...}, {...}, ~3.5, 4 -> void
CALLED void aggregates(struct small a, struct point b, float c, struct mixed d, int e,
                       struct large f, union either g, double h, int i) {
    USE(c); USE(e); USE(f.a[1]); USE(h); USE(i);
}

//= split: 1, 2, {...}, 3, {...}, {...}, 4|?, 5|? -> void
CALLED void split(int a, int b, struct triple c, int d, struct triple e, struct triple f, int g, int h) {
    USE(a); USE(b); USE(c); USE(d); USE(g); USE(h);
}

//= vector: {...}, 1.5|?, 2|? -> void
CALLED void vector(lanes a, float b, int c) { USE(b); USE(c); }

//= exotic: {...}, 1.0|{...}|?, ~2.5, 3 -> void
CALLED void exotic(_Complex float a, long double b, float c, int d) { USE(b); USE(c); USE(d); }

//= large_result: 6, 7 -> {...}
CALLED struct large large_result(int a, int b) { return (struct large){{a, b}}; }

//= float_result: 8 -> {...}
CALLED struct point float_result(int a) { return (struct point){a}; }

//= variadic: 1, ~2.5 -> 3.5
CALLED double variadic(int a, double b, ...) { return a + b; }

//= old_style: ~1.5, 2 -> 3
CALLED int old_style(a, b) float a; short b; { return a * b; }

//= reassigned: ~1, ~2 -> 4
CALLED int reassigned(int a, int b) { a = b; return a + b * one; }

//= unused: ~11, 12 -> 12
CALLED int unused(int a, int b) { return b * one; }

// Unoptimized clang leaves `b` out of its DWARF on aarch64.
//= unused_large: 13, {...}, 14 -> 27 or 13, ? -> 27
CALLED int unused_large(int a, struct large b, int c) { return (a + c) * one; }

//= cloned: ~21, ~22, ~23, ~24, ~25, ~26, ~27, ~28 -> ~46
LOCAL int cloned(int dead, int fixed, int a, long long b, int c, int d, int e, int f) {
    USE(fixed); USE(b); USE(c); USE(d); USE(e); USE(f);
    return a * 2;
}

//= local_floats: ~1.5, ~2, ~2.5 -> ~5.5
LOCAL double local_floats(float a, int b, double c) { return a * b + c; }

//= by_pointer: _, ~31 -> ~33
LOCAL int by_pointer(const struct triple *a, int b) { return a->b + b; }

static inline int twice(int a) { return a * one + one; }

int main(void) {
    int n = one;
    struct triple triple = {n, 2 * n, 3};
    narrow(-3, 250, -300, true, 'x', OFF, FAST);
    USE(wide(1, -5000000000, 2, -1, 3));
    pointers((char *)0x1234, 0, (int (*)(void *))0x40, 9);
    back_fill(0.1f, 2.5, -3, 4);
    spill(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
    aggregates((struct small){0}, (struct point){0}, 1.5, (struct mixed){0}, 2, (struct large){0},
               (union either){0}, 3.5, 4);
    split(1, 2, triple, 3, triple, triple, 4, 5);
    vector((lanes){0}, 1.5, 2);
    exotic(0, 1, 2.5, 3);
    USE(large_result(6 * n, 7));
    USE(float_result(8 * n));
    USE(variadic(n, 2.5, 9));
    USE(old_style(1.5 * n, 2));
    reassigned(1, 2);
    unused(11, 12);
    unused_large(13, (struct large){0}, 14);
    cloned(21 * n, 22, 23 * n, 24 * n, 25 * n, 26 * n, 27 * n, 28 * n);
    USE(local_floats(1.5f * n, 2 * n, 2.5 * n));
    USE(by_pointer(&triple, 31 * n));
    USE(twice(twice(n)));
    return 0;
}
