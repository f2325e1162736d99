//! Matching sampled allocations with their releases.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stackwire_profile::allocations::{self, Allocation};
use stackwire_profile::recording::Resolved;
use stackwire_profile::{
    Metadata, Point, Profile, Role, Sample, StackId, Stacks, Track, WarningCode, units,
};
use stackwire_stream::kind::{Kind, split_numbers};
use stackwire_stream::record;

use super::{Lost, News, Scene, Tracker};

/// In a sample's payload, after the address and the size.
const MAPPING: u64 = 1;
/// No board has more, so a larger size is a lie.
const MAX_SIZE: u64 = 1 << 40;
const TRACK_POINTS: u64 = 400;
const MAX_TRACKS: usize = 8;
/// Between the program and the allocator. They would be the leaf of nearly every stack.
const WRAPPERS: [&str; 6] =
    ["operator new", "__rust_", "__rdl_", "__rustc::", "posix_memalign", "reallocarray"];

struct Entry {
    /// An index into the samples.
    sample: usize,
    bytes: u64,
    until_ns: u64,
    is_kept: bool,
}

/// What a process holds, as indexes into the entries.
#[derive(Default)]
struct Holdings {
    blocks: FxHashMap<u64, usize>,
    /// By start.
    mappings: BTreeMap<u64, usize>,
}

#[derive(Default)]
struct Ledger {
    /// That of the allocations, and the mean bytes between them.
    event: u16,
    interval: u32,
    entries: Vec<Entry>,
    processes: FxHashMap<u32, Holdings>,
    /// The bytes that were held when releases were lost.
    unknown_bytes: u64,
}

/// So that the sum over samples is unbiased: a block stands for its size over its chance.
fn weight(size: u64, interval: u32) -> u64 {
    match (size, interval) {
        (0, _) | (_, ..=1) => size,
        _ => (size as f64 / -(-(size as f64) / f64::from(interval)).exp_m1()).round() as u64,
    }
}

pub fn start(metadata: &Metadata) -> Option<Box<dyn Tracker>> {
    let (event, interval) = (metadata.event_with(Role::Allocation)?, metadata.heap_interval?);
    Some(Box::new(Ledger { event, interval, ..Ledger::default() }))
}

impl Tracker for Ledger {
    fn follow(&mut self, news: News, scene: &mut Scene) {
        match news {
            News::Note { kind: Kind::RELEASE, tid: pid, bytes }
                if let Some(([address, len], _)) = split_numbers(bytes) =>
            {
                self.release(pid, scene.now, address, len)
            }
            News::ProgramEnded { pid, has_exited } => {
                _ = self.end_process(pid, scene.now, has_exited)
            }
            News::Lost { what, .. } if what.covers(Lost::Notes(Kind::RELEASE)) => {
                self.lose_releases(scene.now)
            }
            _ => {}
        }
    }

    fn sample(&mut self, sample: &mut record::Sample, _: &Resolved, scene: &mut Scene) {
        if sample.event == self.event {
            let place = (scene.profile.samples.len(), sample.pid, scene.now);
            sample.period = self.allocate(place, std::mem::take(&mut sample.payload));
        }
    }

    fn conclude(&mut self, profile: &mut Profile) {
        if self.unknown_bytes > 0 {
            let message = format!(
                "releases were lost while {} was held. That is left out of `heap-live` from then on, \
                 so a leak may be larger than it shows.",
                units::size(self.unknown_bytes)
            );
            super::warn(profile, WarningCode::LostReleases, message);
        }
        if self.entries.is_empty() {
            super::warn(
                profile,
                WarningCode::NoAllocations,
                "no allocation was sampled. The job allocated little, or it is static, set-user-ID or \
                 has an allocator of its own.\nLower --heap-interval, or see where memory is first \
                 touched with -e page-faults.",
            );
        }
    }

    fn finish(self: Box<Self>, profile: &mut Profile) {
        let mut callers = FxHashMap::default();
        for sample in profile.samples.iter_mut().filter(|it| it.event == self.event) {
            let stack = sample.user_stack;
            sample.user_stack =
                *callers.entry(stack).or_insert_with(|| caller(&profile.stacks, stack));
        }
        let allocation = |Entry { sample, bytes, until_ns, is_kept }| {
            let sample = Sample { period: bytes, ..*profile.samples.get(sample)? };
            Some(Allocation { sample, until_ns, is_kept })
        };
        profile.allocations = self.entries.into_iter().filter_map(allocation).collect();
        profile.tracks.extend(tracks(profile));
    }
}

impl Ledger {
    /// Gives the bytes that the sample at `index` stands for.
    fn allocate(&mut self, (index, pid, now): (usize, u32, u64), payload: &[u8]) -> u64 {
        let words = payload.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let [address, size @ ..MAX_SIZE, kind] = Vec::from_iter(words)[..] else { return 0 };
        let is_mapping = kind == MAPPING;
        self.release(pid, now, address, if is_mapping { size } else { 0 });
        let bytes = if is_mapping { size } else { weight(size, self.interval) };
        let (holdings, entry) = (self.processes.entry(pid).or_default(), self.entries.len());
        match is_mapping {
            true => holdings.mappings.insert(address, entry),
            false => holdings.blocks.insert(address, entry),
        };
        self.entries.push(Entry { sample: index, bytes, until_ns: u64::MAX, is_kept: true });
        bytes
    }

    fn release(&mut self, pid: u32, now: u64, address: u64, len: u64) {
        let (entries, Some(holdings)) = (&mut self.entries, self.processes.get_mut(&pid)) else {
            return;
        };
        let close = |entry: &mut Entry| (entry.until_ns, entry.is_kept) = (now, false);
        if len == 0 {
            return holdings
                .blocks
                .remove(&address)
                .into_iter()
                .for_each(|it| close(&mut entries[it]));
        }
        // The kernel takes whole pages.
        let end = address.saturating_add(len).checked_next_multiple_of(4096).unwrap_or(u64::MAX);
        while let Some((&start, &entry)) = holdings.mappings.range(..end).next_back()
            && let old_end = start.saturating_add(entries[entry].bytes)
            && old_end > address
        {
            holdings.mappings.remove(&start);
            for (from, to) in
                [(start, address), (end, old_end)].into_iter().filter(|it| it.0 < it.1)
            {
                holdings.mappings.insert(from, entries.len());
                entries[entry].bytes -= to - from;
                entries.push(Entry { bytes: to - from, ..entries[entry] });
            }
            close(&mut entries[entry]);
        }
    }

    /// What a process holds at its exit has leaked. An `exec` drops it on purpose.
    fn end_process(&mut self, pid: u32, now: u64, is_kept: bool) -> u64 {
        let Holdings { blocks, mappings } = self.processes.remove(&pid).unwrap_or_default();
        let close = |index: usize| {
            let entry = &mut self.entries[index];
            (entry.until_ns, entry.is_kept) = (now, is_kept);
            entry.bytes
        };
        blocks.into_values().chain(mappings.into_values()).map(close).sum()
    }

    /// Any block may have been released unseen, so none of them may pass for a leak.
    fn lose_releases(&mut self, now: u64) {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.unknown_bytes += self.end_process(pid, now, false);
        }
    }
}

/// Without the library's own entry point.
fn caller(stacks: &Stacks, stack: StackId) -> StackId {
    let mut stack = stacks.pop(stack).map_or(stack, |(caller, _)| caller);
    while let Some((caller, leaf)) = stacks.pop(stack)
        && let Some(name) = stacks.symbols(leaf).last().and_then(|it| it.function.as_deref())
        && WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper))
    {
        stack = caller;
    }
    stack
}

/// What each of the largest processes holds over time.
fn tracks(profile: &Profile) -> Vec<Track> {
    let mut by_process = BTreeMap::<u32, Vec<&Allocation>>::new();
    for block in &profile.allocations {
        by_process.entry(profile.thread(&block.sample).pid).or_default().push(block);
    }
    let step = (profile.duration_ns / TRACK_POINTS).max(1);
    let track = |(pid, blocks): (u32, Vec<&Allocation>)| {
        let levels = allocations::levels(blocks.iter().copied());
        let ended = blocks.iter().map(|it| it.until_ns).max().unwrap_or(0).min(profile.duration_ns);
        let (mut points, mut rest, mut held) = (Vec::<Point>::new(), &levels[..], 0);
        for offset_ns in (levels[0].0..=ended).step_by(step as usize) {
            let now;
            (now, rest) = rest.split_at(rest.partition_point(|level| level.0 < offset_ns + step));
            let value = now.iter().map(|level| level.1).max().unwrap_or(held) as f64;
            held = now.last().map_or(held, |level| level.1);
            let from_ns = points.last().map_or(offset_ns, |last| last.offset_ns);
            points.push(Point { from_ns, offset_ns, value, weight: 1.0 });
        }
        let leader = profile.threads.iter().rfind(|thread| thread.tid == pid);
        let name = format!("{}.heap", leader.unwrap_or(profile.thread(&blocks[0].sample)).comm);
        Track { name, unit: "B".into(), pid: Some(pid), points, ..Track::default() }
    };
    let mut processes = Vec::from_iter(by_process);
    processes.sort_by_key(|(_, blocks)| std::cmp::Reverse(blocks.len()));
    processes.into_iter().take(MAX_TRACKS).map(track).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(ledger: &mut Ledger, words: [u64; 3]) {
        ledger.allocate((0, 1, 0), words.map(u64::to_le_bytes).as_flattened());
    }

    fn kept(ledger: &Ledger) -> u64 {
        ledger.entries.iter().filter(|it| it.is_kept).map(|it| it.bytes).sum()
    }

    #[test]
    fn a_small_block_stands_for_the_interval_and_a_large_one_for_itself() {
        assert_eq!([1, 1000, 1 << 20].map(|size| weight(size, 1000)), [1001, 1582, 1 << 20]);
    }

    #[test]
    fn a_mapping_can_be_released_in_parts() {
        let mut ledger = Ledger::default();
        allocate(&mut ledger, [0x10000, 0x8000, MAPPING]);
        ledger.release(1, 1, 0x12000, 1);
        assert_eq!(kept(&ledger), 0x7000);
        ledger.release(1, 2, 0, 0x17000);
        assert_eq!(kept(&ledger), 0x1000);
        assert_eq!(ledger.entries.iter().map(|it| it.bytes).sum::<u64>(), 0x8000);
    }

    #[test]
    fn what_is_held_at_an_exit_has_leaked_and_what_an_exec_or_a_release_gives_up_has_not() {
        use record::{Record, SideBand, SideBandKind};
        let events = vec![stackwire_profile::Event { role: Role::Allocation, ..<_>::default() }];
        let metadata = Metadata { events, heap_interval: Some(1), ..Metadata::default() };
        let blocks = [[16, 100, 0], [32, 20, 0], [48, 3, 0]].map(|it| it.map(u64::to_le_bytes));
        let allocate = |time, block: usize| {
            let payload = blocks[block].as_flattened();
            Record::Sample(record::Sample { time, pid: 1, tid: 1, payload, ..<_>::default() })
        };
        let then = |time, kind| Record::SideBand(SideBand { time, kind });
        let exec = || SideBandKind::Comm { pid: 1, tid: 1, name: <_>::default(), exec: true };
        let records = [
            then(0, SideBandKind::Begin),
            then(1, exec()),
            allocate(2, 0),
            then(3, exec()),
            allocate(4, 1),
            allocate(5, 2),
            then(6, SideBandKind::release(1, 48, 0)),
            then(7, SideBandKind::Exit { pid: 1, tid: 1 }),
        ];
        let all = crate::testing::resolved_records(metadata, records).allocations;
        let fates =
            Vec::from_iter(all.iter().map(|it| (it.sample.period, it.until_ns, it.is_kept)));
        assert_eq!(fates, [(100, 3, false), (20, 7, true), (3, 6, false)]);
    }

    #[test]
    fn a_lost_release_is_never_a_leak() {
        let mut ledger = Ledger::default();
        allocate(&mut ledger, [16, 100, 0]);
        ledger.lose_releases(1);
        allocate(&mut ledger, [256, 7, 0]);
        ledger.end_process(1, 2, true);
        assert_eq!((kept(&ledger), ledger.unknown_bytes), (7, 100));
    }
}
