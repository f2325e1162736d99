// As signatures.c, for what C++ adds.

#include "entry_traps.h"

#define CALLED __attribute__((noinline, noclone))

volatile int one = 1;

struct Plain { int a, b; static int count; int sum() const { return a + b; } };
struct Owner { int a, b, c; ~Owner() { one = 1; } };
struct Holder { Owner owner; double d; };
struct Copied { int a, b, c; Copied() : a(0) {} Copied(const Copied &other) { a = one; } };
struct Empty {};
enum class Level : unsigned char { Low, High = 255 };

struct Counter {
    int total;
    CALLED Counter(int start);
    int add(int step, Level level);
};

//= Counter::Counter: _, 5 -> _
CALLED Counter::Counter(int start) : total(start * one) {}

//= Counter::add: _, 2, High -> 262
CALLED int Counter::add(int step, Level level) { return total += step + (int)level; }

//= classes: {...}, 1, {...}, 2, {...}, 3 -> 6
CALLED int classes(Plain a, int b, Owner c, int d, Holder e, int f) {
    return (b + d + f + c.a + e.owner.a) * one;
}

// Unoptimized clang leaves `a` out of its DWARF.
//= unused_class: {...}, 10 -> 10 or ? -> 10
CALLED int unused_class(Owner a, int b) { return b * one; }

//= returns_owner: 4 -> {...}
CALLED Owner returns_owner(int a) { return Owner{a * one}; }

//= uncertain: 5, {...}, 6|?, {...}, 7|? -> 18
CALLED int uncertain(int a, Copied b, int c, Empty d, int e) { return (a + c + e) * one + b.a / 2; }

//= _Z4packIJixEEiDpT_: 8, 9 -> 17
template <class... T> CALLED int pack(T... all) { int sum = 0, each[] = {sum += all...}; return sum * one; }

int main() {
    Counter counter(5);
    one = counter.add(2, Level::High) > 0;
    classes(Plain{}, 1, Owner{}, 2, Holder{}, 3);
    unused_class(Owner{}, 10);
    returns_owner(4);
    uncertain(5, Copied(), 6, Empty(), 7);
    pack(8 * one, 9ll * one);
}
