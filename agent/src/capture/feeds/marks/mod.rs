//! The marks that programs write: into their user's ring, to `trace_marker`, or to our FIFO.

mod ftrace;
mod ring;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use nix::fcntl::OFlag;
use stackwire_protocol::extras;
use stackwire_protocol::message::MARKS_FIFO;
use stackwire_stream::mark::Mark;
use stackwire_stream::record::{Loss, SideBandKind};

use super::courier::{Courier, Round, Source};
use crate::capture::stream::{Dropped, Stream};
use crate::failure::Result;
use crate::{clock, disk, procfs};
use ftrace::Buffer;
use ring::Ring;

const MAX_TEXT: usize = 256;
/// How often to look for the ring of a user who had none.
const SEARCH_INTERVAL: u64 = 200 * clock::MILLISECOND;
/// The rings are read this seldom, however often a line comes.
const SHORTEST_INTERVAL: u64 = 8 * clock::MILLISECOND;
/// With so many waiting for the drain, marks stay in the rings, and lines are dropped.
const MAX_WAITING: usize = 1 << 14;

/// What a source has to tell. Times are by the samples' clock.
enum News {
    Mark { time: u64, tid: u32, text: Vec<u8> },
    Lost { since: u64, until: u64, count: u64 },
}

impl News {
    fn mark(time: u64, tid: u32, text: &[u8]) -> Self {
        Self::Mark { time, tid, text: text[..text.len().min(MAX_TEXT)].into() }
    }
}

pub struct Marks {
    courier: Courier<News>,
    gathered: Vec<News>,
    /// Marks go in long stretches or not at all, since every gap costs the spans around it.
    shed: Option<Dropped>,
}

impl Marks {
    pub fn open(plan: &'static extras::Marks) -> Result<Self> {
        Ok(Self {
            courier: Courier::start(Sources::open(plan)?)?,
            gathered: Vec::new(),
            shed: None,
        })
    }

    pub fn gather(&mut self, clock_offset: u64, is_last: bool) {
        self.gathered = self.courier.take(clock_offset, is_last);
    }

    pub fn write(&mut self, stream: &mut Stream, is_last: bool) {
        let Self { gathered, shed, .. } = self;
        for news in std::mem::take(gathered) {
            match news {
                _ if stream.feeds.begins.is_some() => {}
                News::Mark { time, .. } if stream.pressure() > usize::from(shed.is_none()) => {
                    shed.get_or_insert_default().add(time);
                }
                News::Mark { time, tid, text } => {
                    shed.take().into_iter().for_each(|shed| shed.report(Loss::Marks, stream));
                    stream.feeds.overruns.mark(time, tid, &text);
                    stream.side_band(time, SideBandKind::Mark { tid, text: text.into() });
                }
                News::Lost { since, until, count } => {
                    stream.feeds.overruns.forget();
                    let lost = SideBandKind::Lost { since, cpu: None, what: Loss::Marks, count };
                    stream.side_band(until, lost);
                }
            }
        }
        shed.take_if(|_| is_last).into_iter().for_each(|shed| shed.report(Loss::Marks, stream));
    }
}

struct Sources {
    folder: &'static str,
    fifo: File,
    /// The start of a line that has not ended yet.
    line: Vec<u8>,
    /// Since when lines have been dropped, and how many.
    dropped: Option<(u64, u64)>,
    rings: Vec<Ring>,
    buffers: Vec<Buffer>,
    next_search: u64,
    next_read: u64,
}

impl Sources {
    fn open(plan: &'static extras::Marks) -> Result<Self> {
        let path = [&plan.folder, "/", MARKS_FIFO].concat();
        let fifo = disk::open_with(path.as_bytes(), OFlag::O_RDWR | OFlag::O_NONBLOCK, 0)?;
        let buffers = plan.ftrace.map(Buffer::open_all).transpose()?.unwrap_or_default();
        let (line, rings, dropped) = Default::default();
        let (folder, next_search, next_read) = (&*plan.folder, 0, 0);
        let mut this = Self { folder, fifo, line, dropped, rings, buffers, next_search, next_read };
        this.search(true);
        Ok(this)
    }

    fn search(&mut self, is_first: bool) {
        for entry in std::fs::read_dir(self.folder).into_iter().flatten().flatten() {
            let is_ring = entry.file_name().as_encoded_bytes().starts_with(ring::PREFIX);
            let inode = std::os::unix::fs::DirEntryExt::ino(&entry);
            if is_ring && self.rings.iter().all(|ring| ring.inode != inode) {
                self.rings
                    .extend(Ring::open(entry.path().as_os_str().as_encoded_bytes(), is_first));
            }
        }
        self.rings.truncate(ring::MAX_RINGS);
    }
}

impl Source for Sources {
    type Item = News;

    fn read(&mut self, Round { clock_offset, waiting, is_last }: Round, out: &mut Vec<News>) {
        let (now, has_room) = (clock::monotonic(), waiting < MAX_WAITING || is_last);
        if is_last || now >= self.next_search {
            self.search(false);
            self.next_search = now + SEARCH_INTERVAL;
        }
        let Self { fifo, line, dropped, rings, buffers, next_read, .. } = self;
        let time = || clock::monotonic().wrapping_add(clock_offset);
        out.extend(dropped.take_if(|_| has_room).map(|(since, count)| News::Lost {
            since,
            until: time(),
            count,
        }));
        // The FIFO is emptied in any case, or its writers would wait.
        let mut tell = |news| match has_room {
            true => out.push(news),
            false => dropped.get_or_insert((time(), 0)).1 += 1,
        };
        let reads = if is_last { 256 } else { 1 };
        (0..reads).all(|_| read_lines(fifo, line, time, &mut tell));
        if has_room && (is_last || now >= *next_read) {
            *next_read = now + SHORTEST_INTERVAL;
            rings.iter_mut().for_each(|ring| _ = ring.read(clock_offset, &mut tell));
            buffers.iter_mut().for_each(|buffer| buffer.read(&mut tell));
        }
    }

    fn bell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.fifo.as_fd())
    }
}

/// A line has no time or thread of its own. It gets the time of our reading, and the pid that it names.
/// Says whether there was anything.
fn read_lines(
    fifo: &File,
    line: &mut Vec<u8>,
    now: impl Fn() -> u64,
    tell: &mut dyn FnMut(News),
) -> bool {
    let mut buffer = [0; 4096];
    let count = nix::unistd::read(fifo, &mut buffer).unwrap_or(0);
    // An earlier time could put a line before marks that its thread wrote first, another way.
    let time = now();
    for &byte in &buffer[..count] {
        if byte == b'\n' {
            let tid = procfs::number(Mark::parse(line).1, 10).unwrap_or(0) as u32;
            tell(News::mark(time, tid, line));
            line.clear();
        } else if line.len() < MAX_TEXT {
            line.push(byte);
        }
    }
    count > 0
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Write;
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_line_is_never_given_a_time_before_it_was_written() {
        let (reader, writer) = std::io::pipe().unwrap();
        let (fifo, time) = (File::from(OwnedFd::from(reader)), Cell::new(0));
        let write = || writeln!(&writer, "{}", time.get()).unwrap();
        // The writer gets the CPU just after each look at the clock.
        let now = || {
            let now = time.replace(time.get() + 1);
            write();
            now
        };
        write();
        let mut marks = Vec::new();
        for _ in 0..3 {
            read_lines(&fifo, &mut Vec::new(), now, &mut |news| {
                if let News::Mark { time, text, .. } = news {
                    marks.push((procfs::number(&text, 10).unwrap(), time));
                }
            });
        }
        assert_eq!(marks, [(0, 0), (1, 1), (2, 2)]);
    }
}
