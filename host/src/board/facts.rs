//! What has been learnt of a board. A kernel that we cannot boot is a table of these.

use stackwire_boards::{Board, Quirk};
use stackwire_protocol::attr::{Attr, flag, kind, sample};
use stackwire_resolve::symbols::Kallsyms;
use stackwire_stream::Arch;

use super::cores::CoreKind;
use super::spec::{Spec, software};
use super::tracks::offer::Offer;

pub const CLOCK_MONOTONIC: i32 = 1;

/// What is read on connecting.
#[derive(Clone)]
pub struct Basics {
    /// As the user typed it.
    pub target: String,
    /// The kernel's.
    pub arch: Arch,
    pub board: Option<Board>,
    /// The kernel's, for the few faults that cannot be tried.
    pub version: (u32, u32),
    pub online_cpus: Vec<u32>,
    /// With those that may come online.
    pub present_cpus: Vec<u32>,
    /// Empty if all cores are alike.
    pub core_kinds: Vec<CoreKind>,
    pub available_memory: Option<u64>,
    pub is_root: bool,
    pub perf_event_paranoid: Option<i64>,
    /// In bytes a second, if the link is so slow that every byte counts.
    pub slow_link: Option<u32>,
    /// The board is emulated, and its clock counts instructions.
    pub counts_instructions: bool,
}

impl Basics {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.board.as_ref().is_some_and(|board| board.has(quirk))
    }

    /// perf's mask for the registers that unwinding needs.
    pub fn user_registers(&self) -> u64 {
        (1 << self.arch.sampled_registers()) - 1
    }

    /// Before Linux 4.4, a tracepoint's filter does not hold for the job's children and new threads.
    pub fn loses_inherited_filters(&self) -> bool {
        self.version < (4, 4)
    }

    /// The command that tells the user more.
    pub fn doctor(&self) -> String {
        format!("`stackwire doctor {}`", self.target)
    }
}

/// All that a plan depends on. Each question costs a console a round trip, so what the user's
/// settings cannot need is left empty.
pub struct Facts {
    pub basics: Basics,
    pub abilities: Abilities,
    /// What the user named with `-e`.
    pub requested: Vec<Spec>,
    /// The board's event for CPU time.
    pub default_events: Vec<Spec>,
    pub trigger_events: Vec<Spec>,
    /// Those of the tracepoints that the planner may add which the kernel has.
    pub tracepoints: Vec<Spec>,
    pub pmu: Option<Pmu>,
    /// The names of the events whose `:u` or `:k` the PMU refuses.
    pub refused_modes: Vec<String>,
    /// Since Linux 4.6, `sched_stat_*` must be turned on.
    pub schedstats_have_a_switch: bool,
    pub max_sample_rate: Option<u64>,
    /// A whole tick, on a kernel without high-resolution timers.
    pub timer_resolution_ns: Option<u64>,
    /// The symbols that tell which instruction set the kernel's kprobes are for.
    pub kprobe_symbols: Kallsyms,
    pub processes: LinkProcesses,
    pub tracks: Vec<Offer>,
    pub timed_calls: Vec<TimedCall>,
    /// What an audit cannot watch, and why.
    pub unaudited: Vec<String>,
    pub patching: Option<Patching>,
    /// Of functions that are refused or inlined.
    pub call_warnings: Vec<stackwire_profile::Warning>,
}

/// The functions that get patches in place of uprobes.
pub struct Patching {
    pub markers: Spec,
    /// None if the kernel can give their calls no stacks.
    pub stacks: Option<Spec>,
    /// Its event is not yet known.
    pub agent: stackwire_protocol::patches::Patches,
    pub stored: stackwire_profile::patched::Patched,
    pub calls: Vec<PatchedCall>,
}

/// The other fields are as in [`TimedCall`].
pub struct PatchedCall {
    pub number: u16,
    pub names: Vec<String>,
    pub return_slots: Option<Vec<i32>>,
}

/// The probes on one function's entry and on its exits.
pub struct TimedCall {
    /// As the user has spelt it. Spans have the first.
    pub names: Vec<String>,
    pub probes: Vec<(Spec, stackwire_stream::call::Probe)>,
    /// Its file, and the offset of its first probe there.
    pub entry: (String, u64),
    /// The ELF addresses of the code that is timed.
    pub code: Vec<std::ops::Range<u64>>,
    /// Where the return address lies while it calls others, if it does.
    pub return_slots: Option<Vec<i32>>,
    /// In how many places it is inlined, if that is known.
    pub inlined_copies: Option<u32>,
}

impl Facts {
    pub fn tracepoint(&self, name: &str) -> Option<Spec> {
        self.tracepoints.iter().find(|spec| spec.name == name).cloned()
    }
}

/// The board's processes that carry our own output.
#[derive(Default)]
pub struct LinkProcesses {
    pub agent: u32,
    /// The agent and what started it, short of init.
    pub all: Vec<u32>,
    pub ssh_server: Option<u32>,
    /// The other one that the stream passes through: that server, or on a console the agent's first.
    pub carrier: Option<u32>,
}

/// What the kernel can do, found by trying it. Vendors backport, so versions say nothing.
#[derive(Clone, Copy)]
pub struct Abilities {
    /// We may watch kernel mode too.
    pub kernel: bool,
    pub stack_dumps: bool,
    pub clock_id: bool,
    /// Tracepoints get the user's registers. None if we may not find out.
    pub caller_registers: Option<bool>,
    pub dummy_event: bool,
    pub mmap2: bool,
}

impl Abilities {
    /// What the ptrace sampler has, on any kernel.
    pub const OF_PTRACE: Self = Self {
        kernel: false,
        stack_dumps: true,
        clock_id: true,
        caller_registers: None,
        dummy_event: false,
        mmap2: false,
    };

    /// Adds what all events of a capture must agree on.
    pub fn finish(&self, mut attr: Attr) -> Attr {
        attr.sample_type |= sample::ALWAYS;
        attr.flags |= flag::SAMPLE_ID_ALL;
        if self.clock_id {
            (attr.flags, attr.clock_id) = (attr.flags | flag::USE_CLOCK_ID, CLOCK_MONOTONIC);
        }
        attr
    }

    pub fn tracker(&self) -> Attr {
        // Before there was a dummy event, one that never fires on these CPUs does as well.
        let config = if self.dummy_event { software::DUMMY } else { software::EMULATION_FAULTS };
        let flags = flag::EXCLUDE_KERNEL
            | flag::MMAP
            | flag::COMM
            | flag::TASK
            | if self.mmap2 { flag::MMAP2 } else { 0 };
        self.finish(Attr { kind: kind::SOFTWARE, config, flags, ..Attr::default() })
    }
}

/// Whether the PMU samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pmu {
    Samples,
    /// There is no driver for it.
    Missing,
    /// It cannot leave out kernel mode, and we may not watch that.
    NeedsPrivilege,
    CountsOnly,
    /// It opens, but its counters stand still.
    Dead,
    /// The board file warns against trying.
    Unsafe,
}

impl Pmu {
    /// Why `event` cannot be sampled, as a sentence.
    pub fn objection(self, event: &str) -> Option<String> {
        Some(match self {
            Self::Samples => return None,
            Self::Missing => format!("`{event}` is not available: this board's kernel has no PMU."),
            Self::NeedsPrivilege => {
                format!("`{event}` needs root here: this PMU cannot leave out kernel mode.")
            }
            Self::CountsOnly => format!(
                "`{event}` counts on this board but gave no samples, so its PMU interrupt is not working."
            ),
            Self::Dead => format!(
                "`{event}` opens on this board but gave no samples and no count, so its PMU is not working."
            ),
            Self::Unsafe => format!(
                "sampling `{event}` is known to hang this board, so it is done only with -e {event}."
            ),
        })
    }
}
