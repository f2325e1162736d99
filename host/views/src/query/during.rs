//! The stretches of each thread's time that `--during` keeps.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use stackwire_profile::glob::glob;
use stackwire_profile::spans::Span;
use stackwire_profile::{Profile, Slices};

use super::filter::some_of;

pub struct During {
    /// By the profile's threads.
    tids: Vec<u32>,
    /// By tid: in time order, and apart from each other.
    stretches: FxHashMap<u32, Vec<(u64, u64)>>,
    /// Set if one span was named by its number.
    pub only: Option<Span>,
}

impl During {
    /// Each of `wanted` is a name, a pattern, or `NAME#N`.
    pub fn new(profile: &Profile, wanted: &[String]) -> Result<Self> {
        let mut spans = Vec::new();
        for wanted in wanted {
            spans.extend(named(profile, wanted)?);
        }
        spans.sort_by_key(|span| span.from_ns);
        let tids = Vec::from_iter(profile.threads.iter().map(|thread| thread.tid));
        let mut stretches = FxHashMap::<_, Vec<(u64, u64)>>::default();
        for span in &spans {
            let own = stretches.entry(tids[span.thread as usize]).or_default();
            match own.last_mut().filter(|last| last.1 >= span.from_ns) {
                Some(last) => last.1 = last.1.max(span.to_ns),
                None => own.push((span.from_ns, span.to_ns)),
            }
        }
        Ok(Self { tids, stretches, only: spans.first().copied().filter(|_| spans.len() == 1) })
    }

    pub fn of_tid(&self, tid: u32) -> &[(u64, u64)] {
        self.stretches.get(&tid).map_or(&[], Vec::as_slice)
    }

    pub fn holds(&self, thread: u32, offset_ns: u64) -> bool {
        self.tid_holds(self.tids[thread as usize], offset_ns)
    }

    pub fn holds_any(&self, offset_ns: u64) -> bool {
        self.stretches.keys().any(|&tid| self.tid_holds(tid, offset_ns))
    }

    fn tid_holds(&self, tid: u32, offset_ns: u64) -> bool {
        let own = self.of_tid(tid);
        own.get(own.partition_point(|it| it.1 < offset_ns)).is_some_and(|it| it.0 <= offset_ns)
    }
}

fn named(profile: &Profile, wanted: &str) -> Result<Vec<Span>> {
    let Slices { spans, names, .. } = &profile.slices;
    ensure!(
        !spans.is_empty(),
        "this recording has no spans for --during. Record with --marks or --time-calls."
    );
    let numbered =
        wanted.rsplit_once('#').and_then(|(name, n)| Some((name, n.parse::<usize>().ok()?)));
    let numbered = numbered.filter(|_| !names.iter().any(|name| **name == *wanted));
    let pattern = numbered.map_or(wanted, |it| it.0);
    let fits = Vec::from_iter(names.iter().map(|name| **name == *pattern || glob(pattern, name)));
    let found = Vec::from_iter(spans.iter().copied().filter(|span| fits[span.name as usize]));
    let names = some_of(names.iter().map(|name| &**name));
    ensure!(!found.is_empty(), "this recording has no span `{pattern}`. It has: {names}");
    let Some((_, number)) = numbered else { return Ok(found) };
    let count = found.len();
    ensure!((1..=count).contains(&number), "`{pattern}` is numbered from 1 to {count}");
    Ok(vec![found[number - 1]])
}
