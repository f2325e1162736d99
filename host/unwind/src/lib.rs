//! Turns code bytes, registers and a stack into frames, with no I/O.
