//! The `stackwire` command. Data flows one way: link, capture, recording, resolve, profile, views.

mod cache;
mod capture;
mod commands;
mod glob;
mod import;
mod interrupt;
mod link;
mod profile;
mod recording;
mod resolve;
mod symbols;
mod syscalls;
mod terminal;
mod timeline;
mod units;
mod views;

fn main() -> std::process::ExitCode {
    commands::main()
}
