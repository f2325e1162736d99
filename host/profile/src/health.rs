//! How well a recording went.

use std::collections::BTreeMap;

use crate::{Warning, WarningCode, units};

/// A governor may switch CPUs all the time.
const MAX_CPU_WARNINGS: usize = 6;

#[derive(Default)]
pub struct Health {
    /// False if the recording was cut off, or is damaged.
    pub finished: bool,
    /// It is damaged, but it has its end.
    pub is_only_damaged: bool,
    pub wire_bytes: u64,
    /// None in an import, in a recording that was cut off, and in those of early releases.
    pub cost: Option<Cost>,
    /// In time order.
    pub gaps: Vec<Gap>,
    pub warnings: Vec<Warning>,
}

/// The board's CPU time that went into the capture, while the job ran.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub agent_ns: u64,
    /// That of the SSH server, or of whatever else carried the stream.
    pub link_ns: u64,
}

impl Cost {
    pub fn total_ns(self) -> u64 {
        self.agent_ns.saturating_add(self.link_ns)
    }
}

/// A stretch of time from which samples are missing.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub from_ns: u64,
    pub to_ns: u64,
    /// None if it concerns every CPU.
    pub cpu: Option<u16>,
    pub cause: LossCause,
    pub samples: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossCause {
    /// The kernel's ring was full.
    Ring,
    /// The same, for a ring that held no tracepoints. So the scheduler's history is whole.
    TimedRing,
    /// The link was too slow, so the agent shed samples.
    Link,
    /// The flight recorder had no trigger for this time. That is no fault, and is not counted.
    Evicted,
    /// A CPU had come online, and its events were not open yet. Nothing counted its samples.
    Hotplug,
    /// A detached capture's store was full, or failed.
    Spool,
    /// The heap library could not wait for the agent.
    Heap,
}

impl LossCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ring | Self::TimedRing => "ring",
            Self::Link => "link",
            Self::Evicted => "no-trigger",
            Self::Hotplug => "cpu-hotplug",
            Self::Spool => "spool",
            Self::Heap => "heap",
        }
    }
}

impl Health {
    /// Unless it is there already.
    pub fn add_warning(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// A CPU went offline, or it came online between the two times.
    pub fn add_cpu_change(&mut self, cpu: u16, from_ns: u64, to_ns: Option<u64>) {
        let told = self.warnings.iter().filter(|warning| warning.code == WarningCode::CpuOffline);
        let message = match to_ns {
            _ if told.count() >= MAX_CPU_WARNINGS => "CPUs went on going and coming.".into(),
            None => format!("CPU {cpu} went offline at {}.", units::duration(from_ns)),
            Some(to_ns) => format!(
                "CPU {cpu} came online, and is recorded from {} on. Up to {} of it is missing.",
                units::duration(to_ns),
                units::duration(to_ns - from_ns)
            ),
        };
        self.add_warning(Warning::new(WarningCode::CpuOffline, message));
        let (cpu, cause) = (Some(cpu), LossCause::Hotplug);
        self.gaps.extend(to_ns.map(|to_ns| Gap { from_ns, to_ns, cpu, cause, samples: 0 }));
    }

    /// Those from which tracepoints may be missing.
    pub fn gaps_in_events(&self) -> impl Iterator<Item = &Gap> + Clone {
        self.gaps.iter().filter(|gap| gap.cause != LossCause::TimedRing)
    }

    pub fn lost(&self) -> u64 {
        self.lost_by().into_values().fold(0, u64::saturating_add)
    }

    pub fn lost_by(&self) -> BTreeMap<LossCause, u64> {
        let mut totals = BTreeMap::from([(LossCause::Ring, 0u64), (LossCause::Link, 0)]);
        for gap in self.gaps.iter().filter(|gap| gap.samples > 0) {
            let cause = if gap.cause == LossCause::TimedRing { LossCause::Ring } else { gap.cause };
            let total = totals.entry(cause).or_default();
            *total = total.saturating_add(gap.samples);
        }
        totals
    }
}
