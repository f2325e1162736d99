//! Listening to the agent until a job ends.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use stackwire_protocol::message::{Ending, Notice, Outcome, Request};
use stackwire_stream::codec::Chunk;

use super::job::{self, Input};
use crate::board::Device;
use crate::interrupt::Graceful;

/// How a loader that lacks a library exits, and a shell that lacks a command.
const CANNOT_START: Ending = Ending::Exited(127);
const IDLE_WAIT: Duration = Duration::from_millis(50);
const INPUT_WAIT: Duration = Duration::from_millis(1);

pub struct Follower<'a> {
    pub device: &'a Device,
    pub interrupt: &'a Graceful,
    /// Ends the job, as Ctrl-C does.
    pub stop: &'a AtomicBool,
    pub output_to_stderr: bool,
}

impl Follower<'_> {
    /// Fails if the link does, after every chunk that arrived has been handed over.
    pub fn follow(&self, mut input: Input, mut on_chunk: impl FnMut(Chunk)) -> Result<Outcome> {
        let (agent, mut is_stopping) = (&self.device.agent, false);
        loop {
            // If these two fail, so will the wait below, once it has given us all that was received.
            if !is_stopping && (self.interrupt.is_requested() || self.stop.load(Ordering::Relaxed))
            {
                is_stopping = true;
                let _ = agent.call(Request::Stop);
            }
            let has_input = !is_stopping && input.forward(self.device).unwrap_or(false);
            let mut patience = if has_input { INPUT_WAIT } else { IDLE_WAIT };
            for _ in 0..64 {
                match agent.notice(std::mem::take(&mut patience))? {
                    Some(Notice::Chunk(chunk)) => on_chunk(chunk),
                    Some(Notice::Output { stderr, bytes }) => {
                        job::show_output(&bytes, stderr || self.output_to_stderr)
                    }
                    Some(Notice::Ended(outcome)) => {
                        if outcome.ending == CANNOT_START {
                            agent.start_advice().into_iter().for_each(crate::terminal::warn);
                        }
                        return Ok(outcome);
                    }
                    None => break,
                }
            }
        }
    }
}
