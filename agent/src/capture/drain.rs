//! Emptying the rings, oldest record first, until the capture is stopped.

use std::fs::File;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashMap;
use stackwire_protocol::attr::{flag, kind};
use stackwire_protocol::lean;
use stackwire_protocol::message::{Job, Plan};
use stackwire_stream::record::{Loss, MAX_BYTES, SideBandKind};

use super::alarms::Alarms;
use super::attach::{self, Attachment};
use super::blocked::{self, Blocked};
use super::parse::{self, Parsed};
use super::stacks::Stacks;
use super::stream::Stream;
use super::tracking;
use super::urgency::Urgency;
use crate::failure::Result;
use crate::sys::{self, Control};
use crate::{clock, probe};

const CLOCK_INTERVAL: u64 = clock::SECOND;
/// A reading that took longer than this was interrupted, and is not worth having.
const MAX_CLOCK_ERROR: u64 = 200_000;

pub struct Drain {
    plan: Plan,
    attachment: Attachment,
    stream: Stream,
    scratch: parse::Scratch,
    blocked: Option<Blocked>,
    stacks: Stacks,
    alarms: Alarms,
    own_tid: u32,
    /// The agent and the link's carrier, unless the user asked for one. Else no pid.
    own_pids: [u32; 2],
    /// What to add to the monotonic clock to get the samples' time.
    clock_offset: u64,
    /// Monotonic and Unix time of a renaming whose record is still in a ring.
    pending_reading: Option<(u64, u64)>,
    /// Where events overlap: the one id whose samples count, by thread, CPU and event.
    chosen_ids: FxHashMap<u64, u64>,
    /// Of the counters that are read with samples, by id.
    #[cfg(feature = "extras")]
    last_counts: FxHashMap<u64, u64>,
}

impl Drain {
    pub fn start(job: &Job, plan: Plan, command: Option<u32>) -> Result<Self> {
        let mut drain = Self {
            attachment: Attachment::open(job, &plan, command)?,
            stream: Stream::new(&plan)?,
            scratch: parse::Scratch::default(),
            blocked: plan.blocked_reads.clone().map(Blocked::new),
            stacks: Stacks::new(&plan),
            alarms: Alarms::open(&plan)?,
            own_tid: nix::unistd::gettid().as_raw() as u32,
            own_pids: [
                Some(std::process::id()),
                plan.carrier.filter(|_| job.pids.is_empty() && job.tids.is_empty()),
            ]
            .map(|pid| pid.unwrap_or(u32::MAX)),
            clock_offset: 0,
            pending_reading: None,
            chosen_ids: FxHashMap::default(),
            #[cfg(feature = "extras")]
            last_counts: FxHashMap::default(),
            plan,
        };
        #[cfg(feature = "extras")]
        drain.stream.open_feeds(job, command)?;
        // Tracking starts before the scan, so that nothing falls between the two.
        drain.attachment.enable(false);
        let Job { whole_system, pids, .. } = attach::tracked(job, &drain.plan);
        tracking::scan(&mut drain.stream, 0, (!whole_system).then_some(pids));
        drain.stream.catch_up();
        let _ = (0..20).any(|_| drain.read_clocks(MAX_CLOCK_ERROR)) || drain.read_clocks(u64::MAX);
        drain.stream.side_band(0, tracking::job(job, command));
        #[cfg(feature = "extras")]
        if !drain.stream.begins_now() {
            return Ok(drain);
        }
        drain.stream.side_band(drain.now(), SideBandKind::Begin);
        drain.attachment.enable(true);
        Ok(drain)
    }

    pub fn ring_bytes(&self) -> u32 {
        self.attachment.ring_bytes
    }

    pub fn run_until_closed(mut self, stop: &File) {
        let (mut next_flush, mut next_reading) = (0, clock::monotonic() + CLOCK_INTERVAL);
        let mut urgency = Urgency::new(&self.plan);
        while let Some(is_alarmed) = self.wait(stop, self.stacks.alarm.min(next_flush)) {
            if is_alarmed && self.answer_alarms() {
                next_reading = 0;
            }
            self.stacks.conclude_look();
            self.stream.collect();
            #[cfg(feature = "extras")]
            self.stream.gather_feeds(self.clock_offset, false);
            let complete_until = clock::monotonic();
            self.empty_rings();
            #[cfg(feature = "extras")]
            self.tend_feeds();
            self.attachment.follow_cpus(&self.plan, &mut self.stream, self.clock_offset);
            self.stacks.look(&mut self.stream, complete_until.wrapping_add(self.clock_offset));
            if let Some(blocked) = &mut self.blocked {
                blocked.read_all(&mut self.stream, self.clock_offset);
            }
            let now = clock::monotonic();
            if now >= next_reading && (0..3).any(|_| self.read_clocks(MAX_CLOCK_ERROR)) {
                next_reading = now + CLOCK_INTERVAL;
                self.rescan_if_needed();
            }
            if now >= next_flush {
                self.stream.flush(complete_until.wrapping_add(self.clock_offset));
                next_flush = now + u64::from(self.plan.flush_ms) * clock::MILLISECOND;
                if self.stream.gives_way(self.plan.reserve_bytes) {
                    break;
                }
            }
            urgency.adjust(self.stream.spool.backlog());
            self.stream.start_errands();
        }
        self.answer_alarms();
        #[cfg(feature = "extras")]
        self.stream.gather_feeds(self.clock_offset, true);
        self.attachment.disable();
        let end = self.now();
        self.empty_rings();
        self.collect_last_losses();
        #[cfg(feature = "extras")]
        self.stream.read_feeds(self.clock_offset, true);
        self.read_clocks(MAX_CLOCK_ERROR);
        self.stream.finish(end);
    }

    #[cfg(feature = "extras")]
    fn tend_feeds(&mut self) {
        if self.stream.begins_now() {
            self.stream.side_band(self.now(), SideBandKind::Begin);
            self.attachment.enable_late();
        }
        self.stream.read_feeds(self.clock_offset, false);
    }

    /// Sleeps until a ring reaches its watermark, or until `deadline`. Says whether an alarm rang,
    /// or gives None once told to stop.
    fn wait(&self, stop: &File, mut deadline: u64) -> Option<bool> {
        deadline = deadline.min(self.attachment.watch.alarm());
        if self.blocked.is_some() {
            deadline = deadline.min(clock::monotonic() + blocked::INTERVAL);
        }
        let owners = self.attachment.rings.iter().map(|ring| &ring.ring.owner);
        let sources =
            [stop].into_iter().chain(owners).map(AsFd::as_fd).chain(self.alarms.sources());
        #[cfg(feature = "extras")]
        let deadline = deadline.min(self.stream.feeds_alarm());
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let _ = poll(&mut sources, clock::ms_until(deadline));
        let is_ready = |source: &PollFd| source.any() != Some(false);
        let alarms = &sources[1 + self.attachment.rings.len()..];
        (!is_ready(&sources[0])).then(|| alarms.iter().any(is_ready))
    }

    /// Says whether the wall clock has to be read again.
    fn answer_alarms(&mut self) -> bool {
        #[cfg(feature = "extras")]
        if let Some(cause) = self.alarms.line() {
            self.stream.side_band(self.now(), SideBandKind::Trigger(cause));
        }
        self.alarms.clock_has_stepped()
    }

    fn now(&self) -> u64 {
        clock::monotonic().wrapping_add(self.clock_offset)
    }

    /// Before Linux 4.1, user space cannot read the clock that samples carry. But renaming a thread
    /// writes a record with that clock's time, and we can read the others on both sides of it.
    fn read_clocks(&mut self, max_error: u64) -> bool {
        let knows_sample_clock = self.plan.tracker.flags & flag::USE_CLOCK_ID != 0;
        let before = clock::monotonic();
        if !knows_sample_clock {
            write_record_to_own_ring();
        }
        let (unix, after) = (clock::unix(), clock::monotonic());
        let error = (after - before) / 2;
        let is_good = error <= max_error;
        if !knows_sample_clock {
            self.pending_reading = is_good.then_some((after - error, unix - error));
            self.empty_rings();
            return self.pending_reading.take().is_none() && is_good;
        }
        if is_good {
            self.stream.side_band(after - error, SideBandKind::Clock { unix_ns: unix as i64 });
        }
        is_good
    }

    fn rescan_if_needed(&mut self) {
        if self.stream.needs_rescan && !self.stream.is_behind() {
            self.stream.needs_rescan = false;
            // What was lost may have been a fork, so any process may be one of ours.
            let now = self.now();
            tracking::scan(&mut self.stream, now, None);
        }
    }

    /// The kernel reports a loss only in front of the next record, so we give it one.
    fn collect_last_losses(&mut self) {
        for ring in self
            .attachment
            .rings
            .iter()
            .filter(|ring| ring.loss != Loss::Tracking && ring.may_hide_loss)
        {
            let _ = sys::control(&ring.ring.owner, Control::Enable);
            let _ = probe::move_to(ring.cpu);
            write_record_to_own_ring();
        }
        self.empty_rings();
    }

    fn empty_rings(&mut self) {
        // Sample rings are refreshed first, so each sample's mappings are in by the time it is read.
        self.attachment.rings.iter_mut().for_each(|ring| ring.ring.refresh());
        while let Some((index, until)) = self.oldest() {
            while let Some(time) = self.attachment.rings[index]
                .ring
                .peek()
                .map(|record| parse::time(record).unwrap_or(0))
                && time <= until
            {
                if self.handle_sample(index).is_none() {
                    self.handle_side_band(index, time);
                }
                let ring = &mut self.attachment.rings[index];
                ring.may_hide_loss |= ring.ring.free_bytes() <= 2 * MAX_BYTES;
                ring.time = time;
                ring.ring.consume();
            }
        }
    }

    /// The ring with the oldest record, and the time of the oldest in any other.
    fn oldest(&self) -> Option<(usize, u64)> {
        let (mut oldest, mut earliest, mut until) = (None, u64::MAX, u64::MAX);
        for (index, ring) in self.attachment.rings.iter().enumerate() {
            let Some(record) = ring.ring.peek() else { continue };
            let time = parse::time(record).unwrap_or(0);
            until = until.min(time.max(earliest));
            if oldest.is_none() || time < earliest {
                (oldest, earliest) = (Some(index), time);
            }
        }
        Some((oldest?, until))
    }

    #[inline(always)]
    fn handle_sample(&mut self, ring_index: usize) -> Option<()> {
        let ring = &self.attachment.rings[ring_index];
        let (record, cpu) = (ring.ring.peek()?, ring.cpu as u16);
        let id = parse::sample_id(record)?;
        let event = *self.attachment.event_of.get(&id)?;
        let attr = &self.plan.events[usize::from(event)].attr;
        let mut sample = self.scratch.sample(record, attr)?;
        // These stacks are full of the stream itself, so each send would cause a larger one.
        let is_own = sample.pid == self.own_pids[0] || sample.pid == self.own_pids[1];
        if is_own && !sample.kernel_chain.is_empty() {
            sample.user = None;
        }
        if self.plan.lean && attr.kind != kind::TRACEPOINT && attr.period > 1 {
            sample.time = lean::round_time(sample.time);
        }
        if self.plan.lean && attr.flags & flag::FREQ != 0 {
            sample.period = lean::round_period(sample.period);
        }
        let key = u64::from(sample.tid) << 32 | u64::from(cpu) << 16 | u64::from(event);
        if !self.attachment.may_overlap || *self.chosen_ids.entry(key).or_insert(id) == id {
            (sample.cpu, sample.event) = (cpu, event);
            if let Some(blocked) = &mut self.blocked {
                blocked.notice(&sample);
            }
            #[cfg(feature = "extras")]
            let is_own = is_own || !self.stream.wants(&sample);
            if let (Some(user), false) = (&mut sample.user, is_own) {
                self.stacks.notice(sample.pid, sample.tid, user);
            }
            self.stream.sample(&mut sample);
            // What a counter has gained since the last sample passes for a sample of its own.
            #[cfg(feature = "extras")]
            for [count, id] in parse::members(record, attr) {
                let before = self.last_counts.insert(id, count).unwrap_or(count);
                (sample.event, sample.period) =
                    (*self.attachment.event_of.get(&id)?, count.saturating_sub(before));
                if sample.period > 0 {
                    self.stream.sample(&mut sample);
                }
            }
        }
        Some(())
    }

    #[inline(never)]
    fn handle_side_band(&mut self, ring_index: usize, time: u64) -> Option<()> {
        let ring = &self.attachment.rings[ring_index];
        let (record, cpu) = (ring.ring.peek()?, ring.cpu as u16);
        match parse::record(record)? {
            Parsed::Map(area) => {
                self.stacks.expect_newcomer();
                tracking::report_area(&mut self.stream, time, &area)
            }
            Parsed::Lost(count) => {
                let what = ring.loss;
                self.stream.side_band(
                    time,
                    SideBandKind::Lost { since: ring.time, cpu: Some(cpu), what, count },
                );
            }
            Parsed::SideBand(SideBandKind::Comm { tid, .. }) if tid == self.own_tid => {
                let (monotonic, unix) = self.pending_reading.take()?;
                self.clock_offset = time.wrapping_sub(monotonic);
                self.stream.side_band(time, SideBandKind::Clock { unix_ns: unix as i64 });
            }
            Parsed::SideBand(kind) => {
                if let SideBandKind::Exit { tid, .. } = kind {
                    self.chosen_ids.retain(|key, _| key >> 32 != tid.into());
                }
                self.stream.side_band(time, kind);
            }
        }
        Some(())
    }
}

fn write_record_to_own_ring() {
    let _ = nix::sys::prctl::set_name(c"stackwire-agent");
}
