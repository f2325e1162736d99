//! The `stackwire` command. Data flows one way: link, capture, recording, resolve, profile, views.

mod commands;
mod profile;
mod terminal;
mod units;
mod views;

fn main() -> std::process::ExitCode {
    commands::main()
}
