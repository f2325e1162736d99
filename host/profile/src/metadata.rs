//! Where and how a recording was made.

use crate::{Arch, ClockOffset, Event, Role, names};

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    /// The target as the user typed it.
    pub target: String,
    pub arch: Machine,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: String,
    pub hostname: String,
    pub board: Option<String>,
    pub cpus: Vec<u32>,
    /// Each kind's name and CPUs. Empty if all cores are alike.
    pub core_kinds: Vec<(String, Vec<u32>)>,
    /// The board has CPUs that were not watched.
    pub skips_cpus: bool,
    pub command: Vec<String>,
    /// A sample's event is a place in this list, and keeps it.
    pub events: Vec<Event>,
    /// The names of the kinds of note that the release which made it knew, by their numbers.
    pub kinds: Vec<String>,
    /// Bytes of user stack asked for with each sample.
    pub stack_size: u32,
    pub clock_offset: Option<ClockOffset>,
    /// It was made with `--sched`.
    pub sched: bool,
    /// In a recording of `trace`: the patterns that chose its system calls.
    pub traced_calls: Option<Vec<String>>,
    /// It was made with `--irq`.
    pub irq: bool,
    /// A whole tick, on a kernel without high-resolution timers.
    pub timer_resolution_ns: Option<u64>,
    /// The board was emulated, and a nanosecond of its clock was one instruction.
    pub counts_instructions: bool,
    /// It was made by `stacks`.
    pub is_inspection: bool,
    /// It began as the board booted.
    pub boot: bool,
    pub tracks: Option<crate::recording::Recipes>,
    /// What `--tracks` named that gives no numbers, such as `log`.
    pub named_tracks: Vec<String>,
    /// The mean number of bytes between sampled allocations.
    pub heap_interval: Option<u32>,
    pub audit: Option<crate::audit::Audit>,
    pub patched: Option<crate::patched::Patched>,
}

impl Metadata {
    /// Each with its number.
    pub fn shown_events(&self) -> impl Iterator<Item = (u16, &Event)> + Clone {
        (0..).zip(&self.events).filter(|(_, event)| event.is_shown())
    }

    /// None unless it names a timed function. Then, in how many places that is inlined, if that is known.
    pub fn inlined_copies(&self, name: &str) -> Option<Option<u32>> {
        let probe = self.events.iter().find(|event| event.probe.is_some() && event.name == name);
        let patched = || self.patched.as_ref()?.functions.values().find(|it| it.name == name);
        probe.map(|it| it.inlined_copies).or_else(|| Some(patched()?.inlined_copies))
    }

    pub fn event_with(&self, role: Role) -> Option<u16> {
        self.events.iter().position(|event| event.role == role).map(|index| index as u16)
    }

    /// Whether it was made of a core file.
    pub fn is_of_core(&self) -> bool {
        self.event_with(Role::Bystander).is_some() && self.event_with(Role::Crash).is_some()
    }

    /// Whether `--sched`, `--irq` or `--audit` has added this event.
    pub fn has_added(&self, event: &str) -> bool {
        self.sched && names::SCHED.contains(&event)
            || self.irq && names::IRQ.contains(&event)
            || self.audit.is_some()
                && (names::FAULTS.contains(&event) || event == names::AUDITED_CALLS)
    }
}

/// The kernel's architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Machine {
    Known(Arch),
    /// perf's name for one that cannot be unwound. Its call chains can still be imported.
    Other(String),
}

impl Machine {
    pub fn named(name: &str) -> Self {
        let known = Arch::ALL.into_iter().find(|arch| arch.name() == name);
        known.map_or_else(|| Self::Other(name.into()), Self::Known)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Known(arch) => arch.name(),
            Self::Other(name) => name,
        }
    }

    pub fn known(&self) -> Option<Arch> {
        if let Self::Known(arch) = self { Some(*arch) } else { None }
    }
}

impl Default for Machine {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl From<Arch> for Machine {
    fn from(arch: Arch) -> Self {
        Self::Known(arch)
    }
}

impl std::fmt::Display for Machine {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.name())
    }
}
