//! The `stackwire` command.
//!
//! Each module uses only those before it: `terminal`, `interrupt` and `test_settings`, then
//! `link`, `board`, `plan`, `fetch`, `capture`, `commands`.

mod board;
mod capture;
mod commands;
mod fetch;
mod interrupt;
mod link;
mod plan;
mod terminal;
mod test_settings;

fn main() -> std::process::ExitCode {
    commands::main()
}
