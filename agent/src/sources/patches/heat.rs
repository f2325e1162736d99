//! Finding the functions that are called so often that their patches slow the job by half.

use stackwire_protocol::patches::Patches;
use stackwire_stream::record::Sample;

use crate::clock;

/// A shorter burst does little harm.
const WINDOW: u64 = 250 * clock::MILLISECOND;

#[derive(Default)]
pub struct Heat {
    /// By function, in this window.
    hits: Vec<u32>,
    cpus: u64,
    /// The window's start, and the agent's CPU time by then.
    began: Option<(u64, u64)>,
    let_go: Vec<u16>,
}

impl Heat {
    /// Counts a marker. Gives the functions that are now to be let go.
    pub fn count(&mut self, function: u16, sample: &Sample, patches: &Patches) -> &[u16] {
        let (index, known) = (usize::from(function), self.let_go.len());
        self.hits.resize(self.hits.len().max(index + 1), 0);
        self.hits[index] += 1;
        self.cpus |= 1 << (sample.cpu % 64);
        let (began, used) =
            *self.began.get_or_insert_with(|| (sample.time, clock::process_cpu_time(0)));
        if sample.time.saturating_sub(began) >= WINDOW {
            let available = (sample.time - began) * u64::from(self.cpus.count_ones());
            self.judge(available, clock::process_cpu_time(0) - used, patches);
            (self.hits, self.cpus, self.began) = Default::default();
        }
        &self.let_go[known..]
    }

    pub fn has_let_go(&self, function: u16) -> bool {
        self.let_go.contains(&function)
    }

    /// A job is slowed by half when a third of the time is ours.
    fn judge(&mut self, available: u64, own_time: u64, patches: &Patches) {
        self.let_go
            .iter()
            .for_each(|&it| self.hits.get_mut(usize::from(it)).into_iter().for_each(|it| *it = 0));
        let mut hits: u64 = self.hits.iter().map(|&it| u64::from(it)).sum();
        // The rest of the agent's time is that of other sources.
        let cost = u64::from(patches.cost_ns);
        let cost = cost + (own_time / hits.max(1)).min(cost);
        while 3 * hits * cost > available
            && let Some((hottest, _)) = (0..).zip(&self.hits).max_by_key(|it| it.1)
        {
            let callers = patches.needs.iter().filter(|it| it.1 == hottest).map(|it| it.0);
            for function in callers.chain([hottest]) {
                hits -=
                    u64::from(self.hits.get_mut(usize::from(function)).map_or(0, std::mem::take));
                self.let_go.extend(Some(function).filter(|it| !self.let_go.contains(it)));
            }
        }
    }
}
