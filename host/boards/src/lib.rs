//! Reads board files and matches them to a board.
