// C++ with unwind tables calls C with none, which calls C++ again.
#include <ctime>
#include <string>

#include "mixed.h"

static volatile unsigned sink;

extern "C" __attribute__((noinline, noipa)) void burn() {
  for (unsigned n = 200000; n; n--) sink = sink * 33 + n;
}

extern "C" __attribute__((noinline, noipa)) void cpp_inner() {
  std::string needs_cleanup(40, 'x');
  burn();
  try {
    throw needs_cleanup;
  } catch (const std::string &text) {
    sink = sink + text.size();
  }
}

extern "C" __attribute__((noinline, noipa)) void cpp_outer() {
  std::string needs_cleanup(40, 'x');
  c_outer(cpp_inner);
}

int main() {
  for (auto end = std::time(nullptr) + 2; std::time(nullptr) < end;) cpp_outer();
}
