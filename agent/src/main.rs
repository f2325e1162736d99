//! The part of stackwire that runs on the board.
//!
//! It opens the events that the host names, drains their rings and ships the bytes. It speaks on
//! stdin and stdout alone, and leaves the board as it found it, however it ends.
#![cfg_attr(not(test), no_main)]

mod at_rest;
mod capture;
mod clock;
mod command;
mod console;
mod counters;
mod descendants;
mod disk;
mod events;
mod extras;
mod failure;
mod fate;
mod files;
mod guardian;
mod hotplug;
mod job;
mod kallsyms;
mod loader;
mod opened;
mod outbox;
mod output;
mod probe;
mod procfs;
mod ring;
mod scratch;
mod server;
mod sinks;
mod sources;
mod sys;
mod text;
mod tracefs;

/// Gives the exit status.
fn start() -> i32 {
    let Err(failure) = run() else { return 0 };
    let line = ["stackwire-agent: ", &failure.0.text, "\n"].concat();
    let _ = nix::unistd::write(sys::STDERR, line.as_bytes());
    1
}

/// What the loader does in place of all else.
fn load() -> Option<()> {
    loader::IS_THIS_BUILD.then(loader::run)?
}

/// Its arguments are `console BAUD`, `check CRC`, `unprobe PROBES`, `unpatch OWNER`, or none.
fn run() -> failure::Result<()> {
    let serve = || guardian::watch_over(server::serve);
    let number = procfs::number(&disk::argument(2), 10).map(|number| number as u32);
    match (&disk::argument(1)[..], number) {
        (b"console", Some(baud)) => console::carry(baud, serve),
        (b"check", Some(crc)) => console::check_own_file(crc),
        (mode, _) => extras::run_mode(mode, &disk::argument(2)).unwrap_or_else(serve),
    }
}
