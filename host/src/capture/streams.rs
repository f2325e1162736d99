//! A command's output on its way here, and its input on its way there.

use std::io::{IsTerminal, Read, Write};
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::Result;
use stackwire_protocol::message::Request;

use super::JobArgs;
use crate::board::Device;
use crate::terminal;

const INPUT_BYTES: usize = 16 << 10;

/// Passes on the command's output. A terminal gets its lines and tabs, but no other control codes.
pub fn show_output(bytes: &[u8], to_stderr: bool) -> std::io::Result<()> {
    fn show(mut stream: impl Write + IsTerminal, bytes: &[u8]) -> std::io::Result<()> {
        if !stream.is_terminal() {
            return stream.write_all(bytes).and_then(|()| stream.flush());
        }
        let mut tame = Vec::with_capacity(bytes.len());
        for (index, &byte) in bytes.iter().enumerate() {
            let is_c1_code = byte == 0xc2 && matches!(bytes.get(index + 1), Some(0x80..0xa0));
            match byte {
                b'\n' | b'\t' | b'\r' => tame.push(byte),
                _ if byte.is_ascii_control() || is_c1_code => tame.extend(byte.escape_ascii()),
                _ => tame.push(byte),
            }
        }
        terminal::without_progress(|| stream.write_all(&tame).and_then(|()| stream.flush()))
    }
    if to_stderr { show(std::io::stderr(), bytes) } else { show(std::io::stdout(), bytes) }
}

/// Our stdin, on its way to the command's.
pub struct Input {
    source: Option<Receiver<Vec<u8>>>,
    pending: Vec<u8>,
}

impl Input {
    /// Keys are not passed on, because reading a terminal would stop us if we run in the background.
    /// The command then waits for input, as it would if nothing were typed.
    pub fn new(job: &JobArgs) -> Self {
        let source = (!job.command.is_empty() && !std::io::stdin().is_terminal()).then(|| {
            let (sender, receiver) = sync_channel(4);
            std::thread::spawn(move || {
                let mut buffer = [0; INPUT_BYTES];
                while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer) {
                    if sender.send(buffer[..count].to_vec()).is_err() {
                        return;
                    }
                }
                let _ = sender.send(Vec::new());
            });
            receiver
        });
        Self { source, pending: Vec::new() }
    }

    /// Sends what is there and fits, and says whether more is waiting.
    pub fn forward(&mut self, device: &Device) -> Result<bool> {
        if self.pending.is_empty() {
            let Some(Ok(bytes)) = self.source.as_ref().map(Receiver::try_recv) else {
                return Ok(false);
            };
            self.pending = bytes;
        }
        match device.agent.number(Request::Input(self.pending.clone().into()))? {
            Ok(taken) => drop(self.pending.drain(..self.pending.len().min(taken as usize))),
            Err(_) => (self.source, self.pending) = (None, Vec::new()),
        }
        Ok(true)
    }
}
