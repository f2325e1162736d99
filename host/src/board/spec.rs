//! An event as this board's kernel knows it.

use stackwire_profile::{Format, Unit};
use stackwire_protocol::attr::{Attr, flag, kind};

pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const PAGE_FAULTS: u64 = 2;
    pub const CONTEXT_SWITCHES: u64 = 3;
    pub const CPU_MIGRATIONS: u64 = 4;
    pub const MINOR_FAULTS: u64 = 5;
    pub const MAJOR_FAULTS: u64 = 6;
    pub const EMULATION_FAULTS: u64 = 8;
    pub const DUMMY: u64 = 9;
}

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: String,
    /// Which event it is, and the modes that it leaves out.
    pub attr: Attr,
    pub format: Option<Format>,
    pub filter: Option<String>,
    /// It is the rest of the event before it: on another PMU, or taking less with each sample.
    pub continues: bool,
    /// The only CPUs that have it. Empty if all do.
    pub cpus: Vec<u32>,
    /// Its PMU belongs to no core, so it counts for the whole system and never samples.
    pub is_uncore: bool,
    /// What one count is worth, and in which unit.
    pub scale: Option<(f64, String)>,
    /// Its own, in place of `-F` or `-c`.
    pub rate: Option<Rate>,
    pub group: Option<Group>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

/// Events that are on the PMU together. The first leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    pub number: usize,
    /// Only the leader samples, and the others are read at each of its samples.
    pub is_read: bool,
}

/// For each of `specs` that follows another in a group: its index, and its leader's.
pub fn leaders<'a, K: PartialEq>(
    specs: impl Iterator<Item = (Option<&'a Spec>, K)>,
) -> Vec<(u16, u16)> {
    let keys = Vec::from_iter(specs.map(|(spec, key)| Some((spec?.group?.number, key))));
    let leader =
        |member: usize| keys[..member].iter().position(|key| key.is_some() && *key == keys[member]);
    (0..keys.len()).filter_map(|member| Some((member as u16, leader(member)? as u16))).collect()
}

impl Spec {
    pub fn new(name: &str, kind: u32, config: u64) -> Self {
        Self {
            name: name.into(),
            attr: Attr { kind, config, ..Attr::default() },
            ..Self::default()
        }
    }

    pub fn cpu_clock() -> Self {
        Self::new("cpu-clock", kind::SOFTWARE, software::CPU_CLOCK)
    }

    pub fn task_clock() -> Self {
        Self::new("task-clock", kind::SOFTWARE, software::TASK_CLOCK)
    }

    /// Overlapping globs and lists must not count each hit twice.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.name, &self.filter, self.attr.kind) == (&other.name, &other.filter, other.attr.kind)
    }

    pub fn is_on(&self, cpu: u32) -> bool {
        self.cpus.is_empty() || self.cpus.contains(&cpu)
    }

    pub fn is_clock(&self) -> bool {
        self.attr.kind == kind::SOFTWARE
            && matches!(self.attr.config, software::CPU_CLOCK | software::TASK_CLOCK)
    }

    pub fn uses_pmu(&self) -> bool {
        !matches!(self.attr.kind, kind::SOFTWARE | kind::TRACEPOINT)
    }

    pub fn is_cycles(&self) -> bool {
        (self.attr.kind, self.attr.config) == (kind::HARDWARE, 0)
    }

    /// Whether the event would get its registers from `perf_arch_fetch_caller_regs`.
    pub fn needs_the_macro(&self) -> bool {
        match self.attr.kind {
            // System calls and probes are handed the real registers.
            kind::TRACEPOINT => {
                !self.name.starts_with("syscalls:")
                    && self
                        .format
                        .as_ref()
                        .is_none_or(|format| format.field("__probe_ip").is_none())
            }
            kind::SOFTWARE => {
                matches!(self.attr.config, software::CONTEXT_SWITCHES | software::CPU_MIGRATIONS)
            }
            _ => false,
        }
    }

    pub fn needs_schedstats(&self) -> bool {
        self.name.starts_with("sched:sched_stat_")
    }

    /// Whether the kernel also hands it to the events of the thread that it tells of.
    pub fn reaches_its_target(&self) -> bool {
        let name = self.name.strip_prefix("sched:sched_").unwrap_or_default();
        name.starts_with("wakeup")
            || name.starts_with("waking")
            || name.starts_with("stat_") && !name.starts_with("stat_runtime")
    }

    pub fn unit(&self) -> Unit {
        if self.is_clock() { Unit::Nanoseconds } else { Unit::Count }
    }

    pub fn excluded_modes(&self) -> u64 {
        self.attr.flags & (flag::EXCLUDE_USER | flag::EXCLUDE_KERNEL)
    }

    /// The same event with other modes left out, and named accordingly.
    pub fn excluding(&self, modes: u64) -> Self {
        let suffix = match modes {
            flag::EXCLUDE_KERNEL => ":u",
            flag::EXCLUDE_USER => ":k",
            _ => "",
        };
        let name = format!("{}{suffix}", self.name.trim_end_matches(":u").trim_end_matches(":k"));
        Self { name, attr: Attr { flags: modes, ..self.attr }, ..self.clone() }
    }
}
