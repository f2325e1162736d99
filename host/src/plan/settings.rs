//! What the user has asked for, however it was typed.

use stackwire_protocol::flight::Limit;

use crate::board::spec::{Rate, Spec};
use crate::board::tracks::Wish;

pub const MIN_MEMORY: u64 = 2 << 20;

#[derive(Clone)]
pub struct Settings {
    /// Each `-e`, with the `--filter` that followed it.
    pub events: Vec<(String, Option<String>)>,
    /// Those that were taken out of them, since an emulated board's cache model gives them.
    pub modelled: Vec<stackwire_model::Event>,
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
    /// The user has asked for that, and no instrument has implied it.
    pub is_of_everyone: bool,
    pub sched: bool,
    pub hold: bool,
    /// Its stacks are looked at while it runs, so neither they nor binaries can wait for the end.
    pub is_live: bool,
    pub flight: Option<FlightSettings>,
    pub trace: Option<TraceSettings>,
    /// For each CPU.
    pub ring_bytes: Option<u64>,
    /// The events start later than the command.
    pub is_delayed: bool,
    /// Processes join the job as they start.
    pub follows: bool,
    /// All is watched, for processes that are yet to start. Only their samples are kept.
    pub keeps_only_the_job: bool,
    pub irq: bool,
    pub audit: bool,
    pub marks: bool,
    pub timed_calls: Vec<String>,
    pub tracks: Vec<Wish>,
    pub track_interval_ns: u64,
    /// The user asked for the whole system, so its largest processes get tracks too.
    pub ranks_processes: bool,
    /// The mean number of bytes between sampled allocations.
    pub heap_interval: Option<u32>,
    pub watches_crashes: bool,
    /// For `stacks`: the processes whose threads are all to be read.
    pub inspected: Vec<u32>,
    /// Of their blocked threads, those that may be stopped for their registers.
    pub may_stop: Vec<u32>,
    pub is_detached: bool,
    pub next_boot: bool,
    /// The most that a detached capture's spool may take.
    pub spool_bytes: Option<u64>,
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
    pub spans: Vec<(String, u64)>,
    pub xruns: bool,
    pub keep_ns: u64,
}

/// With these, [`Settings::events`] are tracepoints to record beside the system calls.
#[derive(Clone, Default)]
pub struct TraceSettings {
    pub has_system_calls: bool,
    pub patterns: Vec<String>,
    pub stacks: bool,
    pub shows_arguments: bool,
    /// The job has threads without the rest of their processes.
    pub has_single_threads: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            modelled: Vec::new(),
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
            is_of_everyone: false,
            sched: false,
            hold: false,
            is_live: false,
            flight: None,
            trace: None,
            ring_bytes: None,
            is_delayed: false,
            follows: false,
            keeps_only_the_job: false,
            irq: false,
            audit: false,
            marks: false,
            timed_calls: Vec::new(),
            tracks: Vec::new(),
            track_interval_ns: 100_000_000,
            ranks_processes: false,
            heap_interval: None,
            watches_crashes: false,
            inspected: Vec::new(),
            may_stop: Vec::new(),
            is_detached: false,
            next_boot: false,
            spool_bytes: None,
        }
    }
}

impl Settings {
    pub fn stack_size(&self) -> u32 {
        if let Stacks::Dump(size) = self.stacks { size } else { 0 }
    }

    /// The most samples a second that an event can give on a CPU. A period sets no bound.
    pub fn highest_rate(&self, spec: &Spec) -> u64 {
        match (spec.rate, self.period) {
            (Some(Rate::Frequency(own)), _) => own,
            (None, None) => self.frequency.unwrap_or(super::rate::DEFAULT_FREQUENCY),
            _ => u64::MAX,
        }
    }

    /// Whether an event for CPU time is to be added to those that were `requested`.
    pub fn needs_default_event(&self, requested: &[Spec]) -> bool {
        let are_tracepoints = requested.iter().all(|spec| spec.format.is_some());
        let names_none = requested.is_empty() && self.modelled.is_empty();
        self.trace.is_none() && (names_none || self.sched && are_tracepoints)
    }
}
