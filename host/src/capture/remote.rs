//! Fetching mapped files from the board, beside the capture.

use anyhow::{Result, bail};
use stackwire_protocol::message::{Request, Source};
use stackwire_protocol::record::MappedFile;
use stackwire_protocol::wire::MAX_TRANSFER;

use crate::link::Agent;
use crate::symbols::Remote;
use crate::terminal::Progress;

pub struct BoardFiles<'a> {
    pub agent: &'a Agent,
    pub may_fetch: bool,
}

impl Remote for BoardFiles<'_> {
    fn content_hash(&mut self, file: &MappedFile) -> Option<u64> {
        self.agent.number(Request::HashFile { file: file.id }).ok()?.ok()
    }

    fn fetch(&mut self, path: &str, file: &MappedFile) -> Result<Option<Vec<u8>>> {
        if !self.may_fetch {
            return Ok(None);
        }
        let progress = Progress::transfer(&format!("Fetching {path}"), file.size);
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < file.size {
            // When the link is gone, that is reported once, and not for every file.
            let Ok(reply) =
                self.agent.read_part(Source::Mapped(file.id), bytes.len() as u64, MAX_TRANSFER)
            else {
                return Ok(None);
            };
            let part = reply?;
            if part.is_empty() {
                bail!("it has shrunk since it ran");
            }
            progress.advance(part.len());
            bytes.extend(part);
        }
        Ok(Some(bytes))
    }
}
