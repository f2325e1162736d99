//! Running a line of our own in the board's shell, while no job is running.

use std::time::Duration;

use anyhow::{Context, Result};
use stackwire_protocol::message::{Ending, Job, Notice, Request};

use super::Device;

/// Gives what it printed, as an error if it failed. `arguments` are `$1` and on, and need no quoting.
pub fn run(device: &Device, script: &str, arguments: &[&str]) -> Result<Result<String, String>> {
    let words = ["sh", "-c", script, "sh"].into_iter().chain(arguments.iter().copied());
    let requests = [
        Request::Spawn { argv: words.map(|word| word.as_bytes().to_vec().into()).collect() },
        Request::Count { job: Job::default(), events: Vec::new(), reads_often: false },
        Request::Release,
    ];
    for reply in device.agent.call_all(requests)? {
        reply.context("cannot start a shell on the board")?;
    }
    let mut output = Vec::new();
    loop {
        match device.agent.notice(Duration::from_secs(1))? {
            Some(Notice::Output { bytes, .. }) => output.extend_from_slice(&bytes),
            Some(Notice::Ended(outcome)) => {
                let text = String::from_utf8_lossy(&output).trim().to_owned();
                return Ok(if outcome.ending == Ending::Exited(0) { Ok(text) } else { Err(text) });
            }
            _ => {}
        }
    }
}
