//! A board behind the system's `ssh`. One connection does everything, so a password is asked once.

use anyhow::{Result, anyhow};

use super::child::PipedShell;
use super::shell::Shell;
use super::{Connection, TargetArgs};

pub fn connect(destination: &str, port: Option<u16>, args: &TargetArgs) -> Result<Connection> {
    let command = std::env::var("STACKWIRE_SSH").ok().filter(|command| !command.trim().is_empty());
    let command = command.as_deref().unwrap_or("ssh");
    let mut arguments = vec!["-T".to_string()];
    if command
        .split_whitespace()
        .next()
        .is_some_and(|program| program.rsplit('/').next() == Some("ssh"))
    {
        // An address where nothing answers would otherwise hold us for minutes.
        arguments.push("-oConnectTimeout=20".into());
    }
    arguments.extend(port.into_iter().flat_map(|port| ["-p".into(), port.to_string()]));
    arguments.extend([destination.into(), "sh".into()]);
    let mut shell = PipedShell::spawn(command, &arguments)?;
    // Its output is whatever the login printed.
    shell.run("true").map_err(|error| explain(&error.to_string(), args))?;
    shell.start_agent(args)
}

fn explain(complaint: &str, args: &TargetArgs) -> anyhow::Error {
    let target = &args.target;
    let says = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
    let last_line = complaint.lines().last().unwrap_or_default();
    if says(&["Permission denied (", "Too many authentication failures", "No auth methods"]) {
        anyhow!(
            "{target} refused the login: {last_line}\nCheck the user's name, and the key or password, with `ssh {target}`."
        )
    } else if says(&[
        "Could not resolve",
        "Connection refused",
        "timed out",
        "No route to host",
        "unreachable",
    ]) {
        anyhow!(
            "cannot reach {target}: {last_line}\nCheck the address, and that the board is up and runs an SSH server."
        )
    } else if says(&["exec: "]) && says(&["not found"]) {
        anyhow!(
            "cannot run ssh: {last_line}\nInstall OpenSSH's client, or name one in STACKWIRE_SSH."
        )
    } else if says(&["no matching"]) {
        anyhow!(
            "cannot log in to {target}: {last_line}\nIts SSH server is old. Allow what it offers, as in STACKWIRE_SSH='ssh -oHostKeyAlgorithms=+ssh-rsa'."
        )
    } else {
        anyhow!(
            "cannot log in to {target}: {complaint}\nstackwire works wherever `ssh {target} sh` does."
        )
    }
}
