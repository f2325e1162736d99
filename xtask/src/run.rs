//! Runs other programs, and says which one failed.

use anyhow::{Context, Result, ensure};
use std::process::{Command, Stdio};

pub trait Run {
    /// Runs to the end, with its output on ours. Failing is an error.
    fn run(&mut self) -> Result<()>;
    /// Runs to the end and returns its standard output. Failing is an error that quotes it.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_run(self))?;
        ensure!(status.success(), "`{}` failed: {status}", spell(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| cannot_run(self))?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(
            output.status.success(),
            "`{}` failed: {}\n{stdout}{}",
            spell(self),
            output.status,
            String::from_utf8_lossy(&output.stderr),
        );
        Ok(stdout)
    }
}

fn cannot_run(command: &Command) -> String {
    let program = command.get_program().display();
    format!("cannot run `{program}`; `cargo xtask setup` installs the tools")
}

/// The command as one might type it.
pub fn spell(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}

/// Cargo, in the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(crate::workspace());
    // `cargo run` describes xtask in these, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}
