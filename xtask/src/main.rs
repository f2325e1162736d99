//! Set-up, demo, tests, benchmarks and packaging.

fn main() {}
