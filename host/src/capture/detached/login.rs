//! Letting a capture outlive the login that starts it, which systemd may otherwise end it with.

use anyhow::{Context, Result, anyhow};
use stackwire_profile::text::printable;

use crate::board::{Device, script};
use crate::terminal;

const SCRIPT: &str = include_str!("login.sh");

#[derive(Default)]
pub struct Left {
    /// The agent is still in a session of logind's, which lasts as long as the agent does.
    pub is_in_session: bool,
    /// The command that undoes it, if anything must be undone.
    pub undo: Vec<String>,
}

/// It must come before the command is spawned, which then shares the agent's cgroup.
pub fn leave(device: &Device) -> Result<Left> {
    if device.agent.list("/run/systemd/system")?.is_err() {
        return Ok(Left::default());
    }
    let system = &device.agent.system;
    let (pid, uid) = (system.agent_pid.to_string(), system.uid.to_string());
    let answer = script::run(device, SCRIPT, &["leave", &pid, &uid])?.map_err(|why| {
        let advice = match device.basics.is_root {
            true => "Record without --detach.".into(),
            false => format!("Add --sudo, or have root run `loginctl enable-linger {uid}`."),
        };
        anyhow!("the capture would not outlive this login: {}.\n{advice}", printable(&why))
    })?;
    let mut left = Left { is_in_session: answer.ends_with("session"), undo: Vec::new() };
    if answer.ends_with("lingers") {
        terminal::say("Lingering is on for this user until the capture is collected.");
        left.undo = ["sh", "-c", SCRIPT, "sh", "undo", &uid].map(String::from).into();
    }
    Ok(left)
}

pub fn undo(device: &Device) -> Result<()> {
    if device.basics.is_root || device.agent.list("/run/systemd/system")?.is_err() {
        return Ok(());
    }
    let undone = script::run(device, SCRIPT, &["undo", &device.agent.system.uid.to_string()])?;
    undone.map(drop).map_err(anyhow::Error::msg).context("cannot turn lingering off again")
}
