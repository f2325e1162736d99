//! The part of stackwire that runs on the board.

fn main() {}
