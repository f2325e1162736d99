//! `cargo xtask demo`: from a fresh machine to a flame graph of a program on an emulated board.

use crate::lab::{Guest, Spec};
use crate::packages;
use crate::run::Run;
use anyhow::Result;
use std::process::Command;

pub fn run() -> Result<()> {
    packages::install(packages::DEMO)?;
    let host = crate::build_host("dev")?;
    eprintln!("Booting an emulated Cortex-A9 with Debian's kernel and Dropbear");
    let guest = Guest::boot(&Spec::vexpress())?;
    let stackwire = |arguments: &[&str]| {
        let quote = |word: &&str| match word.contains(' ') {
            true => format!("'{word}'"),
            false => (*word).to_owned(),
        };
        let words: Vec<_> = arguments.iter().map(quote).collect();
        eprintln!("\n$ stackwire {}", words.join(" "));
        let mut command = Command::new(&host);
        command.env("STACKWIRE_SSH", guest.ssh_command());
        command.args(arguments).run()
    };
    let job = ["sqlite3", ":memory:", ".read /w/load.sql"];
    stackwire(&[&["record", "root@board", "--"], &job[..]].concat())?;
    stackwire(&["report"])?;
    stackwire(&["export", "-f", "svg", "-o", "flame.svg"])?;
    eprintln!("\nOpen flame.svg in a browser. The command is {}", host.display());
    Ok(())
}
