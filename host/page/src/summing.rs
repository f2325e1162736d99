//! Sums like samples within equal steps of time. Any range of whole steps then has its exact figures.

use anyhow::Result;
use stackwire_engine::contents::Contents;
use stackwire_profile::{Role, Sample, StackSource, ThreadState};
use stackwire_views::query::numbering::Numbering;

use crate::deflated;

/// More would make a change of range slow.
const MOST_ROWS: usize = 200_000;
/// The most and the fewest steps of a window.
const STEPS: [u64; 2] = [100_000, 50];

pub struct Summing {
    window: [u64; 2],
    /// What like samples share. A wait, or any other time of a thread's, has its state.
    sites: Vec<(Option<ThreadState>, Sample)>,
    /// The samples, and then the waits, each in time order.
    hits: Vec<Hit>,
}

#[derive(Clone, Copy)]
struct Hit {
    site: u32,
    count: u32,
    time: u64,
    weight: u64,
    /// Its weight is a time that starts there, and belongs to each step that it covers.
    lasts: bool,
}

impl Summing {
    /// The waits of a history are whole, and those of the ptrace sampler are samples.
    pub fn new(
        contents: &Contents,
        samples: &[Sample],
        waits: &[(ThreadState, Sample)],
        has_history: bool,
    ) -> Self {
        let (mut sites, by_cpu) = (Numbering::default(), !contents.limits.cpu.is_empty());
        let all =
            samples.iter().map(|it| (None, it)).chain(waits.iter().map(|it| (Some(it.0), &it.1)));
        let hits = Vec::from_iter(all.map(|(state, it)| {
            let (cpu, stack_source) = (if by_cpu { it.cpu } else { 0 }, StackSource::Sampled);
            let site = sites.number((
                state,
                Sample { offset_ns: 0, period: 0, count: 0, cpu, stack_source, ..*it },
            ));
            // A sample without a period still happened once.
            let least =
                u64::from(state.is_none() && contents.profile.event(it).role != Role::Allocation);
            let lasts = has_history && state.is_some_and(|it| it != ThreadState::Running);
            Hit {
                site: site as u32,
                count: it.count,
                time: it.offset_ns,
                weight: it.period.max(least),
                lasts,
            }
        }));
        Self { window: contents.window, sites: sites.items, hits }
    }

    /// The shortest round step whose sums take no more than `room` bytes, and those sums, deflated.
    pub fn within(&self, room: usize, least_ns: u64) -> Result<(u64, Vec<u8>)> {
        let [finest, coarsest] =
            STEPS.map(|steps| self.window[1].saturating_sub(self.window[0]) / steps);
        let round = (3..18).flat_map(|power| [1, 2, 5].map(|it| it * 10u64.pow(power)));
        let (mut steps, mut most_rows) =
            (round.filter(|&step| step >= finest.max(least_ns)), MOST_ROWS);
        loop {
            let step = steps.next().unwrap_or(u64::MAX);
            let (rows, is_last) = (self.rows(step), step >= coarsest);
            if rows <= most_rows || is_last {
                let packed = deflated(&self.packed(step)?)?;
                if packed.len() <= room || is_last {
                    return Ok((step, packed));
                }
                most_rows = rows * room / packed.len();
            }
        }
    }

    /// About how many sums there would be.
    fn rows(&self, step: u64) -> usize {
        let mut last = vec![u64::MAX; self.sites.len()];
        let new = |hit: &Hit| {
            let (first, end) =
                (hit.time / step, (hit.time + if hit.lasts { hit.weight } else { 0 }) / step);
            (end - first) as usize
                + usize::from(std::mem::replace(&mut last[hit.site as usize], end) != first)
        };
        self.hits.iter().map(new).sum()
    }

    fn packed(&self, step: u64) -> Result<Vec<u8>> {
        let [start, end] = self.window;
        let middle = |time: u64| (time / step * step + step / 2).clamp(start, end.max(start));
        let mut pieces = Vec::with_capacity(self.hits.len());
        for &hit in &self.hits {
            // A range holds both of its ends, so a sample that lies on one stays there.
            if !hit.lasts {
                pieces.push(Hit {
                    time: if hit.time % step == 0 { hit.time } else { middle(hit.time) },
                    ..hit
                });
                continue;
            }
            let (mut from, to) = (hit.time, hit.time + hit.weight);
            while from < to {
                let until = to.min((from + 1).next_multiple_of(step));
                pieces.push(Hit {
                    time: middle(from),
                    weight: until - from,
                    count: if from == hit.time { hit.count } else { 0 },
                    ..hit
                });
                from = until;
            }
        }
        pieces.sort_by_key(|it| (it.time, self.sites[it.site as usize].1.user_stack.0, it.site));
        let (mut samples, mut waits) = (Vec::new(), Vec::new());
        for alike in pieces.chunk_by(|a, b| (a.time, a.site) == (b.time, b.site)) {
            let (state, site) = self.sites[alike[0].site as usize];
            let (count, period) = alike
                .iter()
                .fold((0, 0u64), |sum, it| (sum.0 + it.count, sum.1.saturating_add(it.weight)));
            let sum = Sample { offset_ns: alike[0].time, count, period, ..site };
            match state {
                Some(state) => waits.push((state, sum)),
                None => samples.push(sum),
            }
        }
        Contents::pack_rows(&samples, &waits, &[])
    }
}
