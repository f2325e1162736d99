//! The `stackwire` command.
//!
//! Each module uses only those before it: `terminal` and `interrupt`, then `link`,
//! `board`, `plan`, `fetch`, `capture`, `commands`.

mod board;
mod capture;
mod commands;
mod fetch;
mod interrupt;
mod link;
mod plan;
mod terminal;

fn main() -> std::process::ExitCode {
    commands::main()
}
