//! A profiler for embedded ARM Linux.

fn main() {}
