//! The console as text, before the agent runs. Kernel messages are taken out and shown.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::port::{Event, Port};
use super::{prompt, stray};

/// Far more than any answer. A program that prints without end must not fill our memory.
const MAX_HEARD: usize = 1 << 20;

pub struct Screen {
    pub port: Port,
    /// What has come since it was last cleared.
    pub heard: Vec<u8>,
    /// Whether signs of a boot are an error.
    pub expects_linux: bool,
}

impl Screen {
    pub fn new(port: Port) -> Self {
        Self { port, heard: Vec::new(), expects_linux: false }
    }

    /// Forgets what was heard, and types.
    pub fn send(&mut self, bytes: &[u8]) {
        self.heard.clear();
        self.port.write(bytes);
    }

    /// Says whether anything came within `patience`.
    pub fn listen(&mut self, patience: Duration) -> Result<bool> {
        match self.port.events.recv_timeout(patience) {
            Ok(Event::Heard(bytes)) => bytes.into_iter().try_for_each(|byte| self.add(byte))?,
            Ok(Event::Closed(why)) => bail!("lost {}: {why}{}", self.port.name, self.quotation()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Listens until `is_done` holds for what was heard. False if `limit` passes first.
    pub fn wait(&mut self, limit: Duration, is_done: impl Fn(&[u8]) -> bool) -> Result<bool> {
        let start = Instant::now();
        while !is_done(&self.heard) {
            if start.elapsed() > limit || !self.listen(limit.saturating_sub(start.elapsed()))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add(&mut self, byte: u8) -> Result<()> {
        if self.heard.len() >= MAX_HEARD {
            self.heard.drain(..MAX_HEARD / 2);
        }
        self.heard.push(byte);
        if byte != b'\n' {
            return Ok(());
        }
        let before = &self.heard[..self.heard.len() - 1];
        let start = before.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let line = &self.heard[start..];
        let message = stray::find_timestamp(line);
        let text = prompt::visible(&line[message.unwrap_or(0)..]);
        if self.expects_linux && stray::tells_of_reboot(&text) {
            self.port.release();
            bail!("{} rebooted or crashed. It said: {}", self.port.name, text.trim());
        }
        if let Some(at) = message {
            stray::show(&text);
            self.heard.truncate(start + at);
        }
        Ok(())
    }

    /// The last lines heard, to end a message with.
    pub fn quotation(&self) -> String {
        let text = prompt::visible(&self.heard);
        let mut lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines.drain(..lines.len().saturating_sub(4));
        lines.iter().map(|line| format!("\n  | {line:.160}")).collect()
    }
}

pub fn contains(heard: &[u8], marker: &str) -> bool {
    heard.windows(marker.len()).any(|window| window == marker.as_bytes())
}
