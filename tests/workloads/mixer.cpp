// A C++ program whose hot code is inlined into a method of a template.
static volatile unsigned sink;

namespace audio {
inline __attribute__((always_inline)) void scale(unsigned samples) {
  while (samples--) sink = sink * 33 + samples;
}

template <typename Sample> struct Mixer {
  __attribute__((noinline)) void run(unsigned samples) {
    scale(samples);
    sink = sink + 1;
  }
};
}

int main(int argc, char **) {
  audio::Mixer<short> mixer;
  for (int i = 0; i < 300; i++) mixer.run(100000 * argc);
}
