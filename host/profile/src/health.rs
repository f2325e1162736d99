//! How well a recording went.

use std::collections::BTreeMap;

use crate::Warning;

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
    /// The link was too slow, so the agent shed samples.
    Link,
    /// The flight recorder had no trigger for this time. That is no fault, and is not counted.
    Evicted,
}

impl LossCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::Link => "link",
            Self::Evicted => "no-trigger",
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

    pub fn lost(&self) -> u64 {
        self.lost_by().into_values().fold(0, u64::saturating_add)
    }

    pub fn lost_by(&self) -> BTreeMap<LossCause, u64> {
        let mut totals = BTreeMap::from([(LossCause::Ring, 0u64), (LossCause::Link, 0)]);
        for gap in self.gaps.iter().filter(|gap| gap.cause != LossCause::Evicted) {
            let total = totals.entry(gap.cause).or_default();
            *total = total.saturating_add(gap.samples);
        }
        totals
    }
}
