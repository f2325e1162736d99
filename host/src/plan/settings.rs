//! What the user has asked for, however it was typed.

use stackwire_protocol::flight::Limit;

use crate::board::spec::Spec;

pub const MIN_MEMORY: u64 = 2 << 20;

#[derive(Clone)]
pub struct Settings {
    /// Each `-e`, with the `--filter` that followed it.
    pub events: Vec<(String, Option<String>)>,
    /// Stop threads to sample them, and use no perf event.
    pub ptrace: bool,
    pub frequency: Option<u64>,
    pub period: Option<u64>,
    pub stacks: Stacks,
    /// None leaves it to the link's speed.
    pub lean: Option<bool>,
    pub kprobe: bool,
    pub memory: Option<u64>,
    pub agent_cpu: Option<u32>,
    pub agent_nice: i8,
    /// None for all.
    pub cpus: Option<Vec<u32>>,
    /// The job is everything that runs.
    pub whole_system: bool,
    pub sched: bool,
    pub hold: bool,
    /// Its stacks are looked at while it runs, so neither they nor binaries can wait for the end.
    pub is_live: bool,
    pub flight: Option<FlightSettings>,
    pub trace: Option<TraceSettings>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    /// Of so many bytes.
    Dump(u32),
    FramePointers,
    None,
}

#[derive(Clone)]
pub struct FlightSettings {
    pub limits: Vec<Limit>,
    pub events: Vec<String>,
    pub fifo: Option<String>,
    pub keep_ns: u64,
}

/// With these, [`Settings::events`] are tracepoints to record beside the system calls.
#[derive(Clone)]
pub struct TraceSettings {
    pub patterns: Vec<String>,
    pub stacks: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            ptrace: false,
            frequency: None,
            period: None,
            stacks: Stacks::Dump(32 << 10),
            lean: None,
            kprobe: false,
            memory: None,
            agent_cpu: None,
            agent_nice: -20,
            cpus: None,
            whole_system: false,
            sched: false,
            hold: false,
            is_live: false,
            flight: None,
            trace: None,
        }
    }
}

impl Settings {
    pub fn stack_size(&self) -> u32 {
        if let Stacks::Dump(size) = self.stacks { size } else { 0 }
    }

    /// Whether an event for CPU time is to be added to those that were `requested`.
    pub fn needs_default_event(&self, requested: &[Spec]) -> bool {
        let are_tracepoints = requested.iter().all(|spec| spec.format.is_some());
        self.trace.is_none() && (requested.is_empty() || self.sched && are_tracepoints)
    }
}
