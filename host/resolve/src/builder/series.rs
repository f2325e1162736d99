//! What a profile has besides samples: tracks, spans, the heap, and the arguments of waits.

use stackwire_profile::units::{self, counted};
use stackwire_profile::{Metadata, Profile, Unit, WarningCode};
use stackwire_stream::kind::{Kind, split_numbers};
use stackwire_stream::record::{Loss, Sample, SideBandKind};

use super::Builder;
use crate::arguments::Arguments;
use crate::calls::{Calls, ReturnProbes, Stepping};
use crate::heap::Ledger;
use crate::spans::{Pairing, Source, Writer};
use crate::tracks::Tracks;

pub struct Series {
    tracks: Tracks,
    pub pairing: Pairing,
    pub calls: Calls,
    pub stepping: Stepping,
    pub return_probes: ReturnProbes,
    ledger: Ledger,
    arguments: Arguments,
}

impl Series {
    pub fn new(metadata: &Metadata) -> Self {
        let tracks = Tracks::new(metadata.tracks.as_ref(), !metadata.command.is_empty());
        let (pairing, calls, stepping, return_probes, ledger, arguments) = Default::default();
        Self { tracks, pairing, calls, stepping, return_probes, ledger, arguments }
    }

    pub fn collect_calls(&mut self, metadata: &Metadata) {
        for call in self.calls.ended.drain(..) {
            let function = &metadata.events[usize::from(call.event)].name;
            self.pairing.add_call(function, call.thread, call.from_ns..call.to_ns, call.ending);
        }
    }

    fn end_process(&mut self, pid: u32, now: u64, has_exited: bool) {
        self.calls.end_process(pid);
        self.stepping.end_process(pid);
        self.ledger.end_process(pid, now, has_exited);
    }

    fn add_gap(&mut self, what: Loss, from_ns: u64, to_ns: u64) {
        let is_of_all = matches!(what, Loss::Evicted | Loss::Spool);
        if is_of_all || what == Loss::Notes(Kind::MARK) {
            self.pairing.add_gap(from_ns, to_ns, Source::Marks);
        }
        if is_of_all || matches!(what, Loss::Ring | Loss::Link) {
            self.pairing.spans.faults.cut += self.calls.forget() + self.return_probes.forget();
            self.pairing.add_gap(from_ns, to_ns, Source::Calls);
        }
        if is_of_all || what == Loss::Notes(Kind::RELEASE) {
            self.ledger.lose_releases(to_ns);
        }
    }

    pub fn finish(mut self, profile: &mut Profile) {
        let faults = &mut self.pairing.spans.faults;
        faults.unended +=
            self.calls.forget() + self.return_probes.forget() + self.return_probes.unended;
        faults.too_deep += self.calls.too_many;
        self.collect_calls(&profile.metadata);
        let counters;
        (profile.spans, counters) = self.pairing.finish();
        profile.tracks = self.tracks.finish().into_iter().chain(counters).collect();
        self.ledger.finish(profile);
        profile.tracks.sort_by_key(|track| track.pid);
        profile.arguments = self.arguments.by_thread;
    }
}

impl Builder<'_> {
    pub(super) fn follow_series(&mut self, time: u64, kind: &SideBandKind) {
        let now = self.offset(time);
        match *kind {
            SideBandKind::Note { kind: Kind::READINGS, ref bytes, .. } => {
                let Some(([number], changes)) = split_numbers(bytes) else { return };
                let name_of = |pid| self.tasks.name(pid).map(|name| name.to_string());
                self.series.tracks.add(
                    ([now, time], number as u32, changes),
                    &name_of,
                    &mut self.profile.health,
                );
            }
            SideBandKind::Note { kind: Kind::MARK, tid, bytes: ref text }
                if self.begin.is_some() =>
            {
                let pid = self.tasks.process_of(tid).unwrap_or(tid);
                let writer = Writer { pid, tid, thread: self.thread(pid, tid) };
                self.profile.duration_ns = self.profile.duration_ns.max(now);
                self.series.pairing.add_mark(now, writer, text);
            }
            SideBandKind::Note { kind: Kind::RELEASE, tid: pid, ref bytes } => {
                let Some(([address, len], _)) = split_numbers(bytes) else { return };
                self.series.ledger.release(pid, now, address, len);
            }
            SideBandKind::Comm { pid, exec: true, .. } => {
                self.series.end_process(pid, now, false);
            }
            SideBandKind::Fork { tid, .. } => self.series.pairing.begin_thread(tid),
            SideBandKind::Exit { pid, tid } => {
                self.series.pairing.end_thread(tid);
                self.series.calls.end_thread(tid);
                self.series.stepping.end_thread(tid);
                self.series.return_probes.end_thread(tid);
                if self.tasks.is_last_of(pid, tid) {
                    self.series.end_process(pid, now, true);
                }
            }
            SideBandKind::Lost { since, what, count, .. } => {
                let lost = &mut self.series.pairing.spans.faults.lost_marks;
                *lost =
                    lost.saturating_add(if what == Loss::Notes(Kind::MARK) { count } else { 0 });
                self.series.add_gap(what, self.offset(since.min(time)), now);
            }
            SideBandKind::Cpu { online_since, .. } => self.series.add_gap(
                Loss::Ring,
                self.offset(online_since.unwrap_or(time).min(time)),
                now,
            ),
            _ => {}
        }
    }

    /// A chunk is missing, and with it anything.
    pub fn note_missing_records(&mut self) {
        let now = self.profile.duration_ns;
        self.series.add_gap(Loss::Spool, now, now);
    }

    /// Just before the sample is added to the profile.
    pub(super) fn add_to_series(&mut self, sample: &mut Sample, offset_ns: u64) {
        let metadata = &self.profile.metadata;
        let event = &metadata.events[usize::from(sample.event)];
        if let (Unit::Bytes, Some(interval)) = (event.unit, metadata.heap_interval) {
            let place = (self.profile.samples.len(), sample.pid, offset_ns);
            let payload = std::mem::take(&mut sample.payload);
            sample.period = self.series.ledger.allocate(place, payload, interval);
        } else if Arguments::are_in(event, metadata) {
            let maps = self.tasks.maps(sample.pid);
            self.series.arguments.note(sample, offset_ns, maps, &self.walker.binaries);
        }
    }

    pub(super) fn conclude_series(&mut self) {
        self.series.tracks.conclude(&mut self.profile.health);
        if let lost @ 1.. = self.series.pairing.spans.faults.lost_marks {
            let message = format!(
                "{} came faster than they could be read or sent, so the spans around them are left \
                 out. Mark less often, or use a faster link or --hold.",
                counted(lost, "mark")
            );
            self.warn(WarningCode::LostMarks, &message);
        }
        if let bytes @ 1.. = self.series.ledger.unknown_bytes {
            let message = format!(
                "releases were lost while {} was held. That is left out of `heap-live` from then on, \
                 so a leak may be larger than it shows.",
                units::size(bytes)
            );
            self.warn(WarningCode::LostReleases, &message);
        }
        let is_allocation = |sample| self.profile.event(sample).unit == Unit::Bytes;
        if self.profile.metadata.heap_interval.is_some()
            && !self.profile.samples.iter().any(is_allocation)
        {
            self.warn(
                WarningCode::NoAllocations,
                "no allocation was sampled. The job allocated little, or it is static, set-user-ID or \
                 has an allocator of its own.\nLower --heap-interval, or see where memory is first \
                 touched with -e page-faults.",
            );
        }
    }
}
