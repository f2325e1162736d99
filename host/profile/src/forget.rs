//! Dropping the past, so that a live view can run for days.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Gap, LocationId, Profile, Sample, StackId, Stacks};

impl Profile {
    /// Drops the first `count` samples, and all but the stacks that only they needed. `held` are
    /// copies that stay in use. What they refer to is kept, and they are renumbered.
    pub fn forget(&mut self, count: usize, held: &mut [&mut Sample]) {
        self.samples.drain(..count);
        self.clues.forgotten += self.clues.rows.drain(..).len();
        let horizon = self.samples.first().map_or(self.duration_ns, |first| first.offset_ns);
        let threads = std::mem::take(&mut self.threads);
        let payloads = std::mem::take(&mut self.payloads);
        let mut numbers = FxHashMap::default();
        for sample in self.samples.iter_mut().chain(held.iter_mut().map(|held| &mut **held)) {
            sample.thread = *numbers.entry(sample.thread).or_insert_with(|| {
                self.threads.push(threads[sample.thread as usize].clone());
                self.threads.len() as u32 - 1
            });
            let payload = &payloads[sample.payload_start..][..sample.payload_len.into()];
            sample.payload_start = self.payloads.len();
            self.payloads.extend_from_slice(payload);
        }
        let pids = FxHashSet::from_iter(self.threads.iter().map(|thread| thread.pid));
        self.process_names.retain(|(pid, _)| pids.contains(pid));
        self.forget_clock_readings(horizon, held);
        self.merge_gaps_before(horizon);
    }

    /// Keeps the readings on both sides of each time that may still be shown.
    fn forget_clock_readings(&mut self, horizon: u64, held: &[&mut Sample]) {
        let readings = &mut self.clock.readings;
        let after = |time| readings.partition_point(|&(offset, _)| offset <= time);
        let first_recent = after(horizon).saturating_sub(1);
        let mut kept: Vec<_> = (0..readings.len()).map(|index| index >= first_recent).collect();
        for next in held.iter().map(|sample| after(sample.offset_ns)) {
            kept[next.saturating_sub(1)..readings.len().min(next + 1)].fill(true);
        }
        let mut kept = kept.into_iter();
        readings.retain(|_| kept.next() == Some(true));
    }

    /// One gap for each cause keeps the totals, and still tells what began before a loss.
    fn merge_gaps_before(&mut self, horizon: u64) {
        let mut merged: Vec<Gap> = Vec::new();
        for gap in self.gaps.extract_if(.., |gap| gap.to_ns < horizon) {
            match merged.iter_mut().find(|all| all.cause == gap.cause) {
                Some(all) => {
                    (all.from_ns, all.to_ns) =
                        (all.from_ns.min(gap.from_ns), all.to_ns.max(gap.to_ns));
                    (all.cpu, all.samples) = (None, all.samples.saturating_add(gap.samples));
                }
                None => merged.push(gap),
            }
        }
        self.gaps.splice(..0, merged);
    }
}

impl Stacks {
    /// Keeps only the stacks of `samples`, which are renumbered. Modules keep their ids.
    pub fn keep_only<'a>(&mut self, samples: impl Iterator<Item = &'a mut Sample>) {
        self.keep_merged(samples, |location| location);
    }

    /// The same, with each location replaced by its `stand_in`.
    pub fn keep_merged<'a>(
        &mut self,
        samples: impl Iterator<Item = &'a mut Sample>,
        stand_in: impl Fn(LocationId) -> LocationId,
    ) {
        let old = std::mem::take(self);
        old.modules().iter().for_each(|module| _ = self.add_module(module.clone()));
        let mut stacks = FxHashMap::from_iter([(StackId::EMPTY, StackId::EMPTY)]);
        let mut locations = FxHashMap::<LocationId, LocationId>::default();
        let mut path = Vec::new();
        for stack in samples.flat_map(|sample| [&mut sample.kernel_stack, &mut sample.user_stack]) {
            while let Some((caller, leaf)) = old.pop(*stack).filter(|_| !stacks.contains_key(stack))
            {
                path.push((std::mem::replace(stack, caller), stand_in(leaf)));
            }
            *stack = stacks[stack];
            while let Some((was, leaf)) = path.pop() {
                let leaf = *locations.entry(leaf).or_insert_with(|| {
                    let id = self.add_location(*old.location(leaf));
                    self.set_symbols(id, old.symbols(leaf).to_vec());
                    id
                });
                *stack = self.push(*stack, leaf);
                stacks.insert(was, *stack);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::examples::Builder;
    use crate::{Gap, LossCause, Profile, Sample};

    fn describe(profile: &Profile, sample: &Sample) -> String {
        let names: Vec<_> = profile.frames(sample).map(|frame| &frame.symbol.function).collect();
        let (thread, time) = (profile.thread(sample), profile.clock.unix_ns(sample.offset_ns));
        format!("{thread:?} {time:?} {names:?} {:?}", profile.payload(sample))
    }

    #[test]
    fn what_is_kept_reads_as_before_and_the_rest_is_gone() {
        let mut builder = Builder::new();
        builder.add("gone;too", 2).thread(2, 2, "blocked").add("main;read;vfs_read_[k]", 1);
        builder.last().payload_len = 2;
        let mut profile = builder.add("gone", 7).thread(3, 3, "new").add("main>mix", 2).finish();
        profile.payloads = b"abcdef".into();
        profile.clock.readings = (0..12).map(|ms| (ms * 1_000_000, (ms * ms) as i64)).collect();
        let gap = |to_ns| Gap { from_ns: 0, to_ns, cpu: None, cause: LossCause::Ring, samples: 3 };
        profile.gaps.extend([gap(5), gap(9), gap(11_000_000)]);
        let mut held = profile.samples[2];
        let before = [&held, &profile.samples[11]].map(|sample| describe(&profile, sample));

        profile.forget(10, &mut [&mut held]);
        profile.stacks.keep_only(profile.samples.iter_mut().chain([&mut held]));
        assert_eq!([&held, &profile.samples[1]].map(|sample| describe(&profile, sample)), before);
        assert_eq!((profile.threads.len(), profile.stacks.nodes().len()), (2, 4));
        assert_eq!((profile.payloads.len(), profile.clock.readings.len()), (2, 4));
        assert_eq!((profile.gaps.len(), profile.gaps.lost()), (2, 9));
    }
}
