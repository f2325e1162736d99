//! The part of stackwire that runs on the board.
//!
//! It opens the events that the host names, drains their rings and ships the bytes. It speaks on
//! stdin and stdout alone, and leaves the board as it found it, however it ends.

mod capture;
mod clock;
mod command;
mod counters;
mod events;
mod failure;
mod files;
mod guardian;
mod job;
mod outbox;
mod probe;
mod procfs;
mod ring;
mod scratch;
mod server;
mod sys;
mod tracefs;

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    match guardian::watch_over(server::serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let line = ["stackwire-agent: ", &failure.0.text, "\n"].concat();
            let _ = std::io::stderr().write_all(line.as_bytes());
            ExitCode::FAILURE
        }
    }
}
