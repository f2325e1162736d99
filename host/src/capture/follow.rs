//! Listening to the agent until a job ends.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use stackwire_protocol::message::{Ending, Notice, Outcome, Request};

use super::streams::{self, Input};
use crate::board::{Device, processes};
use crate::interrupt::Graceful;
use crate::terminal;

/// How a loader that lacks a library exits, and a shell that lacks a command.
const CANNOT_START: Ending = Ending::Exited(127);
const IDLE_WAIT: Duration = Duration::from_millis(50);
const INPUT_WAIT: Duration = Duration::from_millis(1);

pub struct LiveResolver<'a> {
    pub device: &'a Device,
    pub interrupt: &'a Graceful,
    /// Ends the job, as Ctrl-C does.
    pub stop: &'a AtomicBool,
    pub output_to_stderr: bool,
}

#[derive(Default)]
struct Output {
    /// Of stdout and stderr.
    is_closed: [bool; 2],
    is_lost: bool,
}

impl LiveResolver<'_> {
    /// If that fails, so do the command's next writes, as they would in a shell.
    fn pass_on(&self, output: &mut Output, stderr: bool, bytes: &[u8]) {
        let is_closed = &mut output.is_closed[usize::from(stderr)];
        if !*is_closed
            && let Err(error) = streams::show_output(bytes, stderr || self.output_to_stderr)
        {
            *is_closed = true;
            let _ = self.device.agent.call(Request::CloseOutput { stderr });
            // A reader that has had enough is no fault.
            if error.kind() != ErrorKind::BrokenPipe {
                terminal::error(format_args!("cannot write the command's output: {error}"));
                output.is_lost = true;
            }
        }
    }

    /// Fails if the link does, after all of the stream that arrived has been handed over.
    pub fn follow(
        &self,
        mut input: Input,
        mut on_stream: impl FnMut(Notice) -> Result<()>,
    ) -> Result<Outcome> {
        let (agent, mut is_stopping) = (&self.device.agent, false);
        let mut output = Output::default();
        loop {
            // If these two fail, so will the wait below, once it has given us all that was received.
            if !is_stopping && (self.interrupt.is_requested() || self.stop.load(Ordering::Relaxed))
            {
                is_stopping = true;
                let _ = agent.stop();
            }
            let has_input = !is_stopping && input.forward(self.device).unwrap_or(false);
            let mut patience = if has_input { INPUT_WAIT } else { IDLE_WAIT };
            for _ in 0..64 {
                match agent.notice(std::mem::take(&mut patience))? {
                    Some(Notice::Output { stderr, bytes }) => {
                        self.pass_on(&mut output, stderr, &bytes)
                    }
                    Some(Notice::InBackground(daemons)) => terminal::say(format_args!(
                        "The command has put itself in the background. Following {} until that ends, \
                         or until --duration or Ctrl-C.",
                        processes::list(&daemons)
                    )),
                    Some(Notice::Killed(killed)) => {
                        terminal::say(format_args!("Ended {}.", processes::list(&killed)))
                    }
                    Some(Notice::Ended(mut outcome)) => {
                        if output.is_lost && outcome.ending == Ending::Exited(0) {
                            outcome.ending = Ending::OutputLost;
                        }
                        if outcome.ending == CANNOT_START {
                            agent.start_advice().into_iter().for_each(terminal::warn);
                        }
                        return Ok(outcome);
                    }
                    Some(notice) => on_stream(notice)?,
                    None => break,
                }
            }
        }
    }
}
