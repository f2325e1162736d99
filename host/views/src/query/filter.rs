//! Picks samples by event, thread, CPU, module and time, for every view.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use stackwire_profile::glob::{glob, is_called};
use stackwire_profile::spans::Span;
use stackwire_profile::{Detail, Module, Need, Profile, Role, Sample, StackId, Thread, units};
use stackwire_profile::{Instant, allocations};

use crate::query::during::During;
use crate::query::moment::{self, Moment};

/// An empty list keeps everything. Names may have `*` in them.
#[derive(Clone, Default)]
pub struct Filter {
    pub event: Vec<String>,
    /// Ids or names, like the next.
    pub pid: Vec<String>,
    pub thread: Vec<String>,
    pub cpu: Vec<RangeInclusive<u16>>,
    /// Where a sample's leaf must be.
    pub module: Vec<String>,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// The middle of a window, in place of its two ends.
    pub at: Option<Moment>,
    /// How far that window reaches on either side.
    pub within: Option<Duration>,
    /// Names of spans, or single spans such as `frame#812`.
    pub during: Vec<String>,
    /// Stop at the moment when the heap held most.
    pub peak: bool,
}

/// A filter, applied to one profile.
#[derive(Clone)]
pub struct Scope {
    /// Offsets into the recording.
    pub window: RangeInclusive<u64>,
    events: Vec<bool>,
    /// The events among the instants.
    instant_events: Vec<&'static str>,
    /// None if no thread was named.
    threads: Option<Vec<bool>>,
    cpus: Vec<RangeInclusive<u16>>,
    /// For each stack, whether its leaf is in a module that was named. None if none was.
    stacks: Option<Vec<bool>>,
    during: Option<Rc<During>>,
}

impl Scope {
    pub fn keeps(&self, sample: &Sample) -> bool {
        let owner_fits = match sample.interrupt() {
            Some(_) => self.threads.is_none(),
            None => self.keeps_thread(sample.thread),
        };
        let leaf = Some(sample.kernel_stack).filter(|&stack| stack != StackId::EMPTY);
        let leaf = leaf.unwrap_or(sample.user_stack).0 as usize;
        owner_fits
            && self.stacks.as_ref().is_none_or(|stacks| stacks[leaf])
            && self.window.contains(&sample.offset_ns)
            && self.keeps_event(sample.event)
            && self.keeps_cpu(sample.cpu)
            && self.is_during(sample.thread, sample.offset_ns)
    }

    pub fn keeps_span(&self, span: &Span) -> bool {
        span.touches(&self.window)
            && self.keeps_thread(span.thread)
            && self.is_during(span.thread, span.from_ns)
    }

    /// Whether `-e` has chosen only events that have no samples.
    pub fn is_of_instants(&self) -> bool {
        !self.instant_events.is_empty() && !self.events.contains(&true)
    }

    pub fn keeps_instant(&self, instant: &Instant) -> bool {
        instant.origin.event.is_some_and(|event| self.instant_events.contains(&event))
            && self.has_moment_of(instant)
    }

    /// Whether its time and its thread are kept. One that is of no thread concerns them all.
    pub fn has_moment_of(&self, instant: &Instant) -> bool {
        let (at, during) = (instant.offset_ns, self.during.as_ref());
        self.window.contains(&at)
            && match instant.thread {
                Some(thread) => self.keeps_thread(thread) && self.is_during(thread, at),
                None => during.is_none_or(|it| it.holds_any(at)),
            }
    }

    pub fn is_during(&self, thread: u32, offset_ns: u64) -> bool {
        self.during.as_ref().is_none_or(|during| during.holds(thread, offset_ns))
    }

    /// The parts of a thread's time that it keeps, in order.
    pub fn stretches(&self, tid: u32) -> Vec<(u64, u64)> {
        let (start, end) = self.window.clone().into_inner();
        let all = self.during.as_ref().map_or(&[(0, u64::MAX)][..], |during| during.of_tid(tid));
        all.iter().map(|it| (it.0.max(start), it.1.min(end))).filter(|it| it.0 <= it.1).collect()
    }

    pub fn keeps_event(&self, event: u16) -> bool {
        self.events[usize::from(event)]
    }

    pub fn keeps_thread(&self, thread: u32) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads[thread as usize])
    }

    pub fn keeps_cpu(&self, cpu: u16) -> bool {
        self.cpus.is_empty() || self.cpus.iter().any(|range| range.contains(&cpu))
    }
}

impl Filter {
    /// Whether it asks for more than events.
    pub fn picks_samples(&self) -> bool {
        let has_window =
            self.from.or(self.to).or(self.at).is_some() || self.peak || !self.during.is_empty();
        has_window || self.picks_threads() || !(self.cpu.is_empty() && self.module.is_empty())
    }

    pub fn within(&self) -> u64 {
        self.within.unwrap_or(Duration::from_millis(5)).as_nanos() as u64
    }

    pub fn picks_threads(&self) -> bool {
        !(self.pid.is_empty() && self.thread.is_empty())
    }

    /// What must be read of a large recording, for a view that needs that `detail`.
    pub fn need(&self, outline: &Profile, detail: Detail) -> Need {
        // Its error comes again from the view.
        let Ok(scope) = self.scope(outline) else { return Need::TOTALS };
        let metadata = &outline.metadata;
        // The heap's end is told from the work that each process did before it.
        if metadata.event_with(Role::Held).is_some_and(|held| scope.keeps_event(held)) {
            return Need::EACH;
        }
        let detail = match detail {
            Detail::Sums { .. } if !self.during.is_empty() || metadata.boot => Detail::Each,
            Detail::Sums { parts, by_cpu } => {
                let by_cpu = by_cpu || !self.cpu.is_empty() || !metadata.core_kinds.is_empty();
                Detail::Sums { parts, by_cpu }
            }
            detail => detail,
        };
        Need { window: scope.window, detail }
    }

    /// Fails if the filter names something that the recording does not hold.
    pub fn scope(&self, profile: &Profile) -> Result<Scope> {
        let during =
            (!self.during.is_empty()).then(|| During::new(profile, &self.during)).transpose()?;
        let (mut start, mut end) = self.window(profile)?.into_inner();
        if let Some(span) = during.as_ref().and_then(|during| during.only) {
            (start, end) = (start.max(span.from_ns), end.min(span.to_ns));
        }
        if self.peak {
            ensure!(
                profile.metadata.heap_interval.is_some(),
                "--peak needs a recording made with --heap"
            );
            end = end.min(allocations::peak_ns(&profile.allocations));
        }
        ensure!(start <= end, "these filters leave no time");
        let (events, instant_events) = self.events(profile)?;
        Ok(Scope {
            window: start..=end,
            during: during.map(Rc::new),
            events,
            instant_events,
            threads: self.threads(profile)?,
            cpus: self.cpu.clone(),
            stacks: self.stacks(profile)?,
        })
    }

    fn stacks(&self, profile: &Profile) -> Result<Option<Vec<bool>>> {
        if self.module.is_empty() {
            return Ok(None);
        }
        let (stacks, modules) = (&profile.stacks, profile.stacks.modules());
        let fits = |wanted: &str, module: &Module| {
            // The last is perf's name for the kernel.
            glob(wanted, module.name())
                || glob(wanted, &module.path)
                || (wanted, module.name()) == ("[kernel.kallsyms]", "[kernel]")
        };
        if let Some(wanted) = self.module.iter().find(|w| !modules.iter().any(|it| fits(w, it))) {
            let names = some_of(modules.iter().map(Module::name));
            bail!("this recording has no module `{wanted}`. It has: {names}");
        }
        let kept: Vec<_> =
            modules.iter().map(|it| self.module.iter().any(|w| fits(w, it))).collect();
        let leaves = stacks.nodes().iter().map(|&(_, leaf)| stacks.location(leaf).module);
        Ok(Some([false].into_iter().chain(leaves.map(|module| kept[module.0 as usize])).collect()))
    }

    fn events(&self, profile: &Profile) -> Result<(Vec<bool>, Vec<&'static str>)> {
        let of_instants = Vec::from_iter(profile.origins.iter().filter_map(|it| it.event));
        let of_samples = || profile.metadata.shown_events().map(|(_, event)| event.name.as_str());
        let names = || of_samples().chain(of_instants.iter().copied());
        let fits = |wanted: &str, name: &str| {
            glob(wanted, name) || name.split(':').any(|part| part == wanted)
        };
        if let Some(wanted) = self.event.iter().find(|e| !names().any(|name| fits(e, name))) {
            bail!("this recording has no event `{wanted}`. It has: {}", some_of(names()));
        }
        let kept = |name: &str| self.event.is_empty() || self.event.iter().any(|e| fits(e, name));
        let events =
            profile.metadata.events.iter().map(|event| event.is_shown() && kept(&event.name));
        Ok((events.collect(), of_instants.iter().copied().filter(|name| kept(name)).collect()))
    }

    fn threads(&self, profile: &Profile) -> Result<Option<Vec<bool>>> {
        if !self.picks_threads() {
            return Ok(None);
        }
        let missing = |what: &str, wanted: &str| {
            let names: Vec<_> =
                profile.threads.iter().map(|t| format!("{} ({})", t.comm, t.tid)).collect();
            let names = some_of(names.iter().map(String::as_str));
            anyhow!("this recording has no {what} `{wanted}`. Its threads are: {names}")
        };
        let mut pids = BTreeSet::new();
        for wanted in &self.pid {
            let of_threads = profile.threads.iter().map(|it| (it.pid, &it.comm));
            let named =
                profile.process_names.iter().map(|(pid, name)| (*pid, name)).chain(of_threads);
            let found =
                named.filter(|&(pid, name)| wanted.parse() == Ok(pid) || is_called(name, wanted));
            let found = Vec::from_iter(found.map(|(pid, _)| pid));
            ensure!(!found.is_empty(), missing("process", wanted));
            pids.extend(found);
        }
        let fits = |thread: &Thread, wanted: &str| {
            is_called(&thread.comm, wanted)
                || wanted
                    .split(',')
                    .any(|w| w.parse() == Ok(thread.tid) || is_called(&thread.comm, w))
        };
        for wanted in &self.thread {
            ensure!(profile.threads.iter().any(|t| fits(t, wanted)), missing("thread", wanted));
        }
        let kept = |t: &Thread| pids.contains(&t.pid) || self.thread.iter().any(|w| fits(t, w));
        Ok(Some(profile.threads.iter().map(kept).collect()))
    }

    fn window(&self, profile: &Profile) -> Result<RangeInclusive<u64>> {
        let offset = |moment: Option<Moment>| {
            moment.map(|moment| moment.offset_in(profile)).transpose().map_err(anyhow::Error::msg)
        };
        let (from, to) = match offset(self.at)? {
            Some(at) => {
                let within = self.within() as i64;
                (at.saturating_sub(within), at.saturating_add(within))
            }
            None => (offset(self.from)?.unwrap_or(i64::MIN), offset(self.to)?.unwrap_or(i64::MAX)),
        };
        ensure!(from <= to, "the time window ends before it starts");
        if to < 0 || from.max(0) as u64 > profile.duration_ns {
            let clock = profile.clock.unix_ns(0).map(|start| {
                let (date, unix) = (moment::date(start), moment::decimal_seconds(start));
                format!(" from {date} ({unix}) by the board's clock")
            });
            let hint = profile
                .metadata
                .clock_offset
                .map_or("", |_| ".\nFor a time by the host's clock, add --host-clock.");
            bail!(
                "the time window lies outside the recording, which ran for {}{}{hint}",
                units::duration(profile.duration_ns),
                clock.unwrap_or_default()
            );
        }
        Ok(from.max(0) as u64..=if to == i64::MAX { u64::MAX } else { to as u64 })
    }
}

/// A list for an error message.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.take(13).map(stackwire_profile::text::printable).collect();
    if let Some(last) = names.get_mut(12) {
        *last = "...".into();
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
