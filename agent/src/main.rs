//! The part of stackwire that runs on the board.
//!
//! It opens the events that the host names, drains their rings and ships the bytes. It speaks on
//! stdin and stdout alone, and leaves the board as it found it, however it ends.

mod capture;
mod clock;
mod command;
mod console;
mod counters;
mod disk;
mod events;
mod failure;
mod files;
mod guardian;
mod hotplug;
mod job;
mod kallsyms;
mod opened;
mod outbox;
mod output;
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
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let line = ["stackwire-agent: ", &failure.0.text, "\n"].concat();
            let _ = std::io::stderr().write_all(line.as_bytes());
            ExitCode::FAILURE
        }
    }
}

/// Its arguments are `console BAUD`, `check CRC`, or none.
fn run() -> failure::Result<()> {
    let serve = || guardian::watch_over(server::serve);
    let argument = |index| std::env::args_os().nth(index).unwrap_or_default();
    let number = argument(2).to_str().and_then(|text| text.parse().ok());
    match (argument(1).as_encoded_bytes(), number) {
        (b"console", Some(baud)) => console::carry(baud, serve),
        (b"check", Some(crc)) => console::check_own_file(crc),
        _ => serve(),
    }
}
