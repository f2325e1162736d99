// Throws through `step` and counts what it catches. It starts once its input has a line or ends.
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>

#ifdef __arm__
#define TIMED __attribute__((noipa, target("arm")))
#else
#define TIMED __attribute__((noipa))
#endif

extern "C" TIMED unsigned step(unsigned value, int request) {
  for (int i = 0; i < 200000; i++) value = value * 1103515245 + 12345;
  if (request % 7 == 0) throw std::runtime_error(std::to_string(value));
  return value;
}

int main() {
  std::map<std::string, int> refusals;
  unsigned value = 0;
  std::getchar();
  for (int request = 0; request < 700; request++) {
    try {
      value = step(value, request);
    } catch (const std::exception &error) {
      refusals[error.what()] = request;
    }
  }
  std::printf("%zu refusals, value %u\n", refusals.size(), value);
}
