// C++ with unwind tables calls C with none, which calls C++ again.
#include <string>

#include "deadline.h"
#include "mixed.h"

static volatile unsigned sink;

extern "C" __attribute__((noinline, noipa)) void burn() {
  for (unsigned n = 2000000; n; n--) sink = sink * 33 + n;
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
  for (auto end = in_seconds(2); is_before(end);) cpp_outer();
}
