//! The kernel's log. Each reader of `/dev/kmsg` has a position of its own, so nothing is consumed.

use std::fs::File;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{Whence, lseek};
use stackwire_protocol::attr::{Attr, flag, kind, sample};
use stackwire_stream::kind::Kind;
use stackwire_stream::record::{Loss, SideBand, SideBandKind};

use super::courier::{Courier, Feed, Turn};
use crate::capture::source::{Bells, Opened, Phase, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::extras::wanted::wanted;
use crate::ring::{Ring, page_size, parse};
use crate::{clock, disk, procfs, sys};

/// The kernel refuses a read that has no room for the whole record.
const MAX_RECORD: usize = 8192;
/// With so many lines waiting for the loop, the rest stays in the kernel's buffer.
const MAX_WAITING: usize = 1024;
/// The last reading keeps so many, and only counts the rest.
const MAX_LAST: usize = 8 * MAX_WAITING;
/// The most that is read to find the end of the log, and to count its rest.
const MAX_SKIPPED: usize = 1 << 16;
/// The flight recorder and a spool make room by dropping what is oldest, samples too. So there,
/// a flood gets only so many lines at once, and then one in each such time.
const RATION: (u64, u64) = (2000, 5 * clock::MILLISECOND);
/// NTP changes a clock's speed by 0.05% at most, which in this time is half a millisecond.
const OFFSET_LIFE: u64 = clock::SECOND;
/// A measurement that took longer than this was interrupted.
const MAX_MEASURING: u64 = 500_000;

struct Log {
    courier: Courier<SideBand>,
    is_from_boot: bool,
}

pub fn open(_: &mut Setup) -> Opened {
    if !wanted().log {
        return Ok(None);
    }
    let file = disk::open_with(b"/dev/kmsg", OFlag::O_RDONLY | OFlag::O_NONBLOCK, 0)?;
    let (mut reader, is_from_boot) =
        (Reader::new(Kmsg { file, gauge: None }), wanted().log_from_boot);
    reader.is_rationed = wanted().flight.is_some() || wanted().spool.is_some();
    if !is_from_boot {
        reader.skip_to_end();
    }
    opened(Log { courier: Courier::start(reader)?, is_from_boot })
}

impl Source for Log {
    fn listen<'a>(&'a self, bells: &mut Bells<'a>) {
        self.courier.listen(bells);
    }

    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        match phase {
            Phase::Gather => self.courier.gather(stream),
            Phase::Read if stream.has_begun || self.is_from_boot => {
                let records = std::mem::take(&mut self.courier.gathered);
                records.into_iter().for_each(|it| stream.side_band(it.time, it.kind));
            }
            _ => {}
        }
    }
}

/// What tests make up.
trait Kernel: Send + 'static {
    fn read(&mut self, buffer: &mut [u8]) -> nix::Result<usize>;
    fn seek_end(&mut self);
    fn monotonic(&self) -> u64;
    /// What to add to a stamp to get monotonic time, if that can be measured now.
    fn measure_offset(&mut self) -> Option<i64>;
}

struct Kmsg {
    file: File,
    /// An event on the reading thread. Its records have the log's clock, which is perf's default.
    gauge: Option<Ring>,
}

impl Kernel for Kmsg {
    fn read(&mut self, buffer: &mut [u8]) -> nix::Result<usize> {
        nix::unistd::read(&self.file, buffer)
    }

    fn seek_end(&mut self) {
        let _ = lseek(&self.file, 0, Whence::SeekEnd);
    }

    fn monotonic(&self) -> u64 {
        clock::monotonic()
    }

    fn measure_offset(&mut self) -> Option<i64> {
        if self.gauge.is_none() {
            let flags = flag::COMM | flag::SAMPLE_ID_ALL | flag::EXCLUDE_KERNEL;
            let (kind, config, sample_type) = (kind::SOFTWARE, sys::IDLE_EVENT, sample::ALWAYS);
            let attr = Attr { kind, config, sample_type, flags, ..Attr::default() };
            self.gauge = Ring::map(sys::perf_event_open(&attr, 0, -1).ok()?, page_size()).ok();
        }
        let (gauge, before) = (self.gauge.as_mut()?, clock::monotonic());
        sys::name_this_thread();
        let took = clock::monotonic() - before;
        gauge.refresh();
        let stamp = parse::time(gauge.peek()?);
        gauge.consume();
        (took <= MAX_MEASURING).then_some((before + took / 2).wrapping_sub(stamp?) as i64)
    }
}

struct Reader<K> {
    kernel: K,
    /// The number of the next line, unless a seek has hidden it.
    next: Option<u64>,
    /// What to add to a stamp to get monotonic time, and when that was measured.
    offset: i64,
    measured: Option<u64>,
    /// Every line that is still to be read was written after this.
    emptied: u64,
    /// The monotonic time of the last line.
    time: u64,
    is_rationed: bool,
    /// When the ration will be whole again.
    refilled: u64,
}

struct Line<'a> {
    number: u64,
    stamp: u64,
    /// Without the lines that continue it.
    bytes: &'a [u8],
}

impl<'a> Line<'a> {
    fn parse(record: &'a [u8]) -> Option<Self> {
        let bytes = record.split(|&byte| byte == b'\n').next()?;
        let mut fields = bytes.split(|&byte| byte == b',').skip(1);
        let mut number = || procfs::number(fields.next()?, 10);
        Some(Self { number: number()?, stamp: number()?.checked_mul(1000)?, bytes })
    }
}

impl<K: Kernel> Reader<K> {
    fn new(kernel: K) -> Self {
        let (offset, measured, emptied, time, is_rationed, refilled) = Default::default();
        Self { kernel, next: Some(0), offset, measured, emptied, time, is_rationed, refilled }
    }

    /// Says whether a line of that time may be kept.
    fn takes_ration(&mut self, time: u64) -> bool {
        let refilled = self.refilled.max(time) + RATION.1;
        let has_some = refilled <= time + RATION.0 * RATION.1;
        self.refilled = if has_some { refilled } else { self.refilled };
        has_some || !self.is_rationed
    }

    /// Visits at most so many lines, each with how many were lost before it. Says whether that was all.
    fn visit(&mut self, most: usize, visit: &mut dyn FnMut(&mut Self, Line, u64)) -> bool {
        let mut buffer = [0; MAX_RECORD];
        for _ in 0..most {
            let before = self.kernel.monotonic();
            match self.kernel.read(&mut buffer) {
                Ok(len) => {
                    let Some(line) = Line::parse(&buffer[..len]) else { continue };
                    let expected = self.next.replace(line.number + 1).unwrap_or(line.number);
                    let lost = line.number.saturating_sub(expected);
                    visit(self, line, lost);
                }
                // Lines were overwritten. The next one's number says how many.
                Err(Errno::EPIPE) => {}
                Err(_) => {
                    self.emptied = before;
                    return true;
                }
            }
        }
        false
    }

    /// By reading, since a seek does not tell the next line's number.
    fn skip_to_end(&mut self) {
        self.time = self.kernel.monotonic();
        if !self.visit(MAX_SKIPPED, &mut |_, _, _| {}) {
            self.kernel.seek_end();
            self.next = None;
        }
    }

    /// Of a line that has just been read.
    fn time_of(&mut self, stamp: u64) -> u64 {
        let now = self.kernel.monotonic();
        if self.measured.is_none_or(|time| now - time > OFFSET_LIFE) {
            match (0..3).find_map(|_| self.kernel.measure_offset()) {
                Some(offset) => (self.offset, self.measured) = (offset, Some(now)),
                // Without perf events, each line narrows it down: it came between two readings.
                None => {
                    let [least, most] = [self.emptied, now].map(|it| it.wrapping_sub(stamp) as i64);
                    self.offset = self.offset.max(least).min(most);
                }
            }
        }
        // Time 0 is for the state before a capture.
        self.time = stamp.saturating_add_signed(self.offset).max(self.time).min(now).max(1);
        self.time
    }
}

impl<K: Kernel> Feed for Reader<K> {
    type Item = SideBand;

    fn read(&mut self, Turn { clock_offset, waiting, is_last }: Turn, out: &mut Vec<SideBand>) {
        let mut tell = |time: u64, kind| {
            out.push(SideBand { time: time.wrapping_add(clock_offset), kind });
        };
        let loss = |since: u64, count| {
            let (since, what) = (since.wrapping_add(clock_offset), Loss::Notes(Kind::LOG));
            SideBandKind::Lost { since, cpu: None, what, count }
        };
        let room = if is_last { MAX_LAST } else { MAX_WAITING.saturating_sub(waiting) };
        let (mut since, mut dropped) = (self.time, 0);
        let is_all = self.visit(room, &mut |reader, line, lost| {
            let time = reader.time_of(line.stamp);
            let is_kept = reader.takes_ration(time);
            dropped += lost + u64::from(!is_kept);
            if is_kept {
                if dropped > 0 {
                    tell(time, loss(since, std::mem::take(&mut dropped)));
                }
                tell(time, Kind::LOG.note(0, line.bytes.into()));
                since = time;
            }
        });
        if dropped > 0 {
            tell(self.time, loss(since, dropped));
        }
        if is_last && !is_all {
            let mut count = 0;
            self.visit(MAX_SKIPPED, &mut |_, _, lost| count += lost + 1);
            if count > 0 {
                tell(self.kernel.monotonic(), loss(self.time, count));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const MS: u64 = clock::MILLISECOND;

    /// Its log's clock is `offset` behind the monotonic one.
    #[derive(Default)]
    struct MadeUp {
        unread: VecDeque<nix::Result<String>>,
        written: u64,
        now: u64,
        offset: i64,
        has_perf: bool,
    }

    impl MadeUp {
        fn write(&mut self, time: u64) {
            let (number, stamp) = (self.written, (time * MS).strict_sub_signed(self.offset) / 1000);
            self.unread.push_back(Ok(format!("6,{number},{stamp},-;a, b\n DEVICE=c1:1\n")));
            (self.written, self.now) = (number + 1, time * MS);
        }

        fn overwrite(&mut self, lines: usize) {
            self.unread.drain(..lines);
            self.unread.push_front(Err(Errno::EPIPE));
        }
    }

    impl Kernel for MadeUp {
        fn read(&mut self, buffer: &mut [u8]) -> nix::Result<usize> {
            let record = self.unread.pop_front().ok_or(Errno::EAGAIN)??;
            buffer[..record.len()].copy_from_slice(record.as_bytes());
            Ok(record.len())
        }

        fn seek_end(&mut self) {
            self.unread.clear();
        }

        fn monotonic(&self) -> u64 {
            self.now
        }

        fn measure_offset(&mut self) -> Option<i64> {
            self.has_perf.then_some(self.offset)
        }
    }

    fn with_lines(times: impl IntoIterator<Item = u64>) -> Reader<MadeUp> {
        let mut kernel = MadeUp { has_perf: true, offset: -7_000_000, ..MadeUp::default() };
        times.into_iter().for_each(|time| kernel.write(time));
        Reader::new(kernel)
    }

    fn read(reader: &mut Reader<MadeUp>, now: u64, waiting: usize, is_last: bool) -> Vec<String> {
        let mut records = Vec::new();
        reader.kernel.now = now * MS;
        reader.read(Turn { clock_offset: 0, waiting, is_last }, &mut records);
        let describe = |SideBand { time, kind }| match kind {
            SideBandKind::Note { kind: Kind::LOG, tid: 0, bytes } => {
                format!("{} {}", time / MS, str::from_utf8(&bytes).unwrap())
            }
            SideBandKind::Lost { since, what: Loss::Notes(Kind::LOG), count, .. } => {
                format!("lost {count} {}-{}", since / MS, time / MS)
            }
            other => panic!("{other:?}"),
        };
        records.into_iter().map(describe).collect()
    }

    #[test]
    fn it_starts_at_the_end_and_counts_what_is_overwritten_even_before_its_first_line() {
        let mut reader = with_lines([1, 2]);
        reader.skip_to_end();
        [10, 11, 12].into_iter().for_each(|time| reader.kernel.write(time));
        reader.kernel.overwrite(2);
        assert_eq!(read(&mut reader, 20, 0, false), ["lost 2 2-12", "12 6,4,19000,-;a, b"]);
    }

    #[test]
    fn from_the_boot_old_lines_keep_their_times() {
        let lines = read(&mut with_lines([1, 2]), 9000, 0, false);
        assert_eq!(lines, ["1 6,0,8000,-;a, b", "2 6,1,9000,-;a, b"]);
    }

    #[test]
    fn the_offset_follows_a_clock_that_drifts() {
        let mut reader = with_lines([10]);
        read(&mut reader, 15, 0, false);
        reader.kernel.offset = 3_000_000;
        reader.kernel.write(2000);
        assert_eq!(read(&mut reader, 2008, 0, false), ["2000 6,1,1997000,-;a, b"]);
    }

    #[test]
    fn without_perf_events_the_readings_narrow_the_offset_down_and_no_line_is_from_the_future() {
        for (offset, expected) in [(-50_000_000, [108, 201, 301]), (50_000_000, [92, 199, 299])] {
            let mut reader = Reader::new(MadeUp { offset, ..MadeUp::default() });
            let times = [(100, 8), (200, 1), (300, 8)].map(|(time, margin)| {
                read(&mut reader, time - margin, 0, false);
                reader.kernel.write(time);
                read(&mut reader, time + margin, 0, false);
                reader.time / MS
            });
            assert_eq!(times, expected);
        }
    }

    #[test]
    fn a_flood_is_read_within_bounds_and_every_line_is_kept_or_counted() {
        let mut reader = with_lines(std::iter::repeat_n(5, MAX_WAITING + MAX_LAST + 3));
        assert_eq!(read(&mut reader, 6, MAX_WAITING, false).len(), 0);
        assert_eq!(read(&mut reader, 7, 0, false).len(), MAX_WAITING);
        assert_eq!(read(&mut reader, 8, MAX_WAITING, true)[MAX_LAST..], ["lost 3 5-8"]);
    }

    #[test]
    fn where_it_would_push_samples_out_a_flood_gets_a_ration_and_the_rest_is_counted() {
        let mut reader = with_lines(std::iter::repeat_n(5, 2500).chain([15; 3]));
        reader.is_rationed = true;
        let records = read(&mut reader, 20, 0, true);
        assert_eq!(records.len(), 2004);
        assert_eq!([&records[2000], &records[2003]], ["lost 500 5-15", "lost 1 15-15"]);
    }

    #[test]
    fn a_log_that_is_too_long_to_skip_by_reading_gives_no_false_loss() {
        let mut reader = with_lines(std::iter::repeat_n(5, MAX_SKIPPED + 9));
        reader.skip_to_end();
        reader.kernel.write(10);
        assert_eq!(read(&mut reader, 11, 0, false), ["10 6,65545,17000,-;a, b"]);
    }
}
