//! From a spool's parts to a recording, with a count of what is not among them.

use anyhow::Result;
use stackwire_profile::recording::{Block, Ending};
use stackwire_profile::units::{self, counted};
use stackwire_profile::{Warning, WarningCode};
use stackwire_protocol::message;
use stackwire_stream::codec::{Chunk, Decoder, Encoder};
use stackwire_stream::record::{Loss, Record, SideBand, SideBandKind};
use stackwire_stream::spool::{End, Entry};

use crate::capture::{failure_of, streams};

pub struct Assembly<'a> {
    write: &'a mut dyn FnMut(Block) -> Result<()>,
    decoder: Decoder,
    next_chunk: u32,
    next_part: u32,
    /// Of all before this point, lost or not.
    samples: u64,
    latest: u64,
    lost_samples: u64,
    gaps: u32,
    bytes: u64,
}

impl<'a> Assembly<'a> {
    pub fn new(write: &'a mut dyn FnMut(Block) -> Result<()>) -> Self {
        let decoder = Decoder::default();
        Self {
            write,
            decoder,
            next_chunk: 0,
            next_part: 0,
            samples: 0,
            latest: 0,
            lost_samples: 0,
            gaps: 0,
            bytes: 0,
        }
    }

    fn add_chunk(&mut self, chunk: Chunk) -> Result<()> {
        // Whoever opens the recording reports a chunk that cannot be decoded.
        let _ = self.decoder.decode(&chunk, |record| match record {
            Record::Sample(it) => {
                (self.samples, self.latest) = (self.samples + 1, self.latest.max(it.time))
            }
            Record::SideBand(it) => self.latest = self.latest.max(it.time),
        });
        self.next_chunk += 1;
        (self.write)(Block::Chunk(self.next_chunk - 1, chunk))
    }

    /// Notes what is missing before the part `number`, and says whether anything is.
    fn reach(&mut self, number: u32, time: u64, samples: u64) -> Result<bool> {
        let count = samples.saturating_sub(self.samples);
        if std::mem::replace(&mut self.next_part, number + 1) == number && count == 0 {
            return Ok(false);
        }
        (self.samples, self.lost_samples, self.gaps) =
            (samples, self.lost_samples + count, self.gaps + 1);
        let mut encoder = Encoder::new(0);
        let kind = SideBandKind::Lost { since: self.latest, cpu: None, what: Loss::Spool, count };
        encoder.side_band(&SideBand { time, kind });
        encoder.end_segment().into_iter().try_for_each(|chunk| self.add_chunk(chunk))?;
        Ok(true)
    }

    /// The command's output is passed on.
    pub fn add_part(&mut self, number: u32, bytes: &[u8]) -> Result<()> {
        let mut entries = Entry::read_all(bytes);
        let Some(Entry::Start { time, samples }) = entries.next() else { return Ok(()) };
        let follows_a_gap = self.reach(number, time, samples)?;
        self.bytes += bytes.len() as u64;
        entries.try_for_each(|entry| match entry {
            Entry::State(chunk) if follows_a_gap => self.add_chunk(chunk),
            Entry::Chunk(chunk) => self.add_chunk(chunk),
            // A reader that has had enough of it must not cost the recording.
            Entry::Output { stderr, bytes } => streams::show_output(&bytes, stderr).or(Ok(())),
            _ => Ok(()),
        })
    }

    /// Without an `end`, the recording is a cut one unless its capture `runs_on`.
    pub fn finish(mut self, end: Option<End>, runs_on: bool) -> Result<Vec<Warning>> {
        if let Some(end) = end {
            self.reach(end.parts, end.time, end.samples)?;
        }
        let warnings = self.warnings(end.unwrap_or_default());
        warnings.iter().try_for_each(|warning| (self.write)(Block::Warning(warning.clone())))?;
        if end.is_some() || runs_on {
            let agent_cpu_ns = end.map(|end| end.agent_ns);
            (self.write)(Block::Ending(Ending {
                wire_bytes: self.bytes,
                agent_cpu_ns,
                link_cpu_ns: 0,
            }))?;
        }
        Ok(warnings)
    }

    fn warnings(&self, end: End) -> Vec<Warning> {
        let lost = match self.lost_samples {
            0 => counted(self.gaps.into(), "part"),
            samples => counted(samples, "sample"),
        };
        let failed = format!(
            "the store could not be written ({}), which cost {lost}. The job went on.",
            std::io::Error::from_raw_os_error(end.errno)
        );
        let full = format!(
            "the spool was full or was damaged, which cost {lost}. The oldest go first, and {} are left.\n\
             A larger --max-size, --store or a lower -F keeps more.",
            units::size(self.bytes)
        );
        let ending =
            end.signal.map_or(message::Ending::Exited(end.exit_status), message::Ending::Signalled);
        let gone = "the capture ended when the job's processes exited. `-p NAME --follow` goes on with new ones.";
        let short = "the board ran short of memory, so the capture ended early. The job went on.";
        let all = [
            (WarningCode::StoreFailed, (end.errno != 0).then_some(failed)),
            (WarningCode::SpoolFull, (end.errno == 0 && self.gaps > 0).then_some(full)),
            (WarningCode::CommandFailed, failure_of(ending)),
            (WarningCode::JobEndedEarly, end.are_processes_gone.then(|| gone.into())),
            (WarningCode::MemoryShort, end.was_memory_short.then(|| short.into())),
        ];
        all.into_iter().filter_map(|(code, message)| Some(Warning::new(code, message?))).collect()
    }
}
