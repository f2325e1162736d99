//! The flags that pick samples by event, thread, CPU, module and time. Every view shares them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use stackwire_profile::glob::glob;
use stackwire_profile::{Instant, allocations};
use stackwire_profile::{Module, Profile, Sample, StackId, Thread, units};

use crate::query::during::During;
use crate::query::frames::interrupt;
use crate::query::moment::{self, Moment};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this event; * matches anything
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',')]
    pub event: Vec<String>,
    /// Only this process, with all its threads
    #[arg(short, long, value_name = "PID|NAME", value_delimiter = ',')]
    pub pid: Vec<String>,
    /// Only this thread; * matches anything
    #[arg(short, long, visible_aliases = ["tid", "comm"], value_name = "TID|NAME")]
    pub thread: Vec<String>,
    /// Only these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS", value_delimiter = ',', value_parser = cpu_range)]
    pub cpu: Vec<RangeInclusive<u16>>,
    /// Only samples taken in these programs or libraries; * matches anything
    #[arg(long, visible_alias = "dsos", value_name = "MODULE", value_delimiter = ',')]
    pub module: Vec<String>,
    /// Start here: an offset (1.5s), Unix seconds, or a time as Wireshark or tcpdump prints it
    #[arg(long, value_name = "TIME")]
    pub from: Option<Moment>,
    /// Stop here
    #[arg(long, value_name = "TIME")]
    pub to: Option<Moment>,
    /// Both at once, as perf takes them; either can be left out
    #[arg(long, value_name = "FROM,TO", value_parser = time_range, conflicts_with_all = ["from", "to"])]
    pub time: Option<(Option<Moment>, Option<Moment>)>,
    /// Only what happened close to this time
    #[arg(long, value_name = "TIME", conflicts_with_all = ["from", "to", "time"])]
    pub at: Option<Moment>,
    /// How close to --at, on either side [default: 5ms]
    #[arg(long, value_name = "DURATION", requires = "at", value_parser = units::parse_duration)]
    pub within: Option<Duration>,
    /// Only what a thread did inside its spans of this name, or in one of them: frame#812
    #[arg(long, value_name = "SPAN")]
    pub during: Vec<String>,
    /// In a --heap recording: stop at the moment when the most was held
    #[arg(long, conflicts_with_all = ["to", "time", "at"])]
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
        let owner_fits = match interrupt(sample) {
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

    pub fn keeps_instant(&self, instant: &Instant) -> bool {
        let is_of_a_place = self.stacks.is_some() || !self.cpus.is_empty();
        instant.origin.event.is_some_and(|event| self.instant_events.contains(&event))
            && self.has_moment_of(instant)
            && !is_of_a_place
    }

    /// Whether its time and its thread are kept. One that is of no thread is during any thread's span.
    pub fn has_moment_of(&self, instant: &Instant) -> bool {
        let (at, during) = (instant.offset_ns, self.during.as_ref());
        self.window.contains(&at)
            && match instant.thread {
                Some(thread) => self.keeps_thread(thread) && self.is_during(thread, at),
                None => self.threads.is_none() && during.is_none_or(|it| it.holds_any(at)),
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
        let has_window = self.from.or(self.to).or(self.at).is_some()
            || self.time.is_some()
            || self.peak
            || !self.during.is_empty();
        has_window || self.picks_threads() || !(self.cpu.is_empty() && self.module.is_empty())
    }

    pub(super) fn within(&self) -> u64 {
        self.within.unwrap_or(Duration::from_millis(5)).as_nanos() as u64
    }

    pub fn picks_threads(&self) -> bool {
        !(self.pid.is_empty() && self.thread.is_empty())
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
        let of_instants =
            BTreeSet::from_iter(profile.instants.iter().filter_map(|it| it.origin.event));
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
            let fits = |t: &&Thread| wanted.parse() == Ok(t.pid) || is_called(t, wanted);
            ensure!(profile.threads.iter().any(|t| fits(&t)), missing("process", wanted));
            pids.extend(profile.threads.iter().filter(fits).map(|thread| thread.pid));
        }
        let fits = |thread: &Thread, wanted: &str| {
            is_called(thread, wanted)
                || wanted.split(',').any(|w| w.parse() == Ok(thread.tid) || is_called(thread, w))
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
            None => {
                let (from, to) = self.time.unwrap_or((self.from, self.to));
                (offset(from)?.unwrap_or(i64::MIN), offset(to)?.unwrap_or(i64::MAX))
            }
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

/// The kernel keeps only the first 15 bytes of a name.
fn is_called(thread: &Thread, name: &str) -> bool {
    glob(name, &thread.comm) || (thread.comm.len() == 15 && name.starts_with(&thread.comm))
}

/// A list for an error message.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.take(13).map(stackwire_profile::text::printable).collect();
    if let Some(last) = names.get_mut(12) {
        *last = "...".into();
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected CPU numbers such as 0,2-3"),
    }
}

/// Wireshark's dates hold commas of their own, so each comma is tried as the divider.
fn time_range(text: &str) -> Result<(Option<Moment>, Option<Moment>), &'static str> {
    let end = |text: &str| match text.trim() {
        "" => Some(None),
        text => text.parse().ok().map(Some),
    };
    text.match_indices("..")
        .chain(text.match_indices(','))
        .find_map(|(at, divider)| Some((end(&text[..at])?, end(&text[at + divider.len()..])?)))
        .ok_or("expected FROM,TO such as 1.5,2 or 15:55:56.7,15:55:57; --at takes one time")
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use stackwire_profile::Context;
    use stackwire_profile::examples::Builder;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        filter: Filter,
    }

    /// The milliseconds at which the kept samples were taken.
    fn kept(flags: &[&str]) -> Result<Vec<u64>> {
        let mut builder = Builder::new();
        builder.add("main", 2).thread(100, 101, "audio").add("mix", 2);
        builder.event("net:net_dev_xmit").add("send", 1).add("timer_[k]", 1);
        builder.last().context = Some(Context::Softirq);
        let profile = builder.finish();
        let scope = Line::try_parse_from([&["x"], flags].concat())?.filter.scope(&profile)?;
        let samples = profile.samples.iter().filter(|sample| scope.keeps(sample));
        Ok(samples.map(|sample| sample.offset_ns / 1_000_000).collect())
    }

    #[test]
    fn thread_filters_never_keep_the_interrupts_that_landed_on_it() {
        assert_eq!(kept(&["-t", "aud*"]).unwrap(), [2, 3, 4]);
        assert_eq!(kept(&["--tid", "101"]).unwrap(), [2, 3, 4]);
        assert_eq!(kept(&["-p", "app"]).unwrap(), [0, 1, 2, 3, 4]);
        assert_eq!(kept(&["-e", "net_dev_xmit"]).unwrap(), [4, 5]);
    }

    #[test]
    fn windows_take_offsets_and_wall_clock_times() {
        assert_eq!(kept(&["--from", "1ms", "--to", "0.003"]).unwrap(), [1, 2, 3]);
        assert_eq!(kept(&["--time", "4ms,"]).unwrap(), [4, 5]);
        assert_eq!(kept(&["--at", "1488124550.002", "--within", "1ms"]).unwrap(), [1, 2, 3]);
        let dates = "Feb 26, 2017 15:55:50.001 UTC,Feb 26, 2017 15:55:50.002 UTC";
        assert_eq!(kept(&["--time", dates]).unwrap(), [1, 2]);
    }

    #[test]
    fn filter_that_misses_says_what_the_recording_has() {
        let message = |flags| kept(flags).unwrap_err().to_string();
        assert!(message(&["-e", "cycles"]).ends_with("It has: cpu-clock, net:net_dev_xmit"));
        assert!(message(&["-t", "video"]).ends_with("app (100), audio (101)"));
        assert!(message(&["--at", "1600000000"]).contains("2017-02-26 15:55:50.000000 UTC"));
    }
}
