//! Boards that the lab cannot boot, each a table of what it has.

use stackwire_profile::names::{SCHED, SYSCALL_ENTRY, SYSCALL_EXIT, WAKEUPS};
use stackwire_profile::{Arch, Format};
use stackwire_protocol::attr::kind;
use stackwire_resolve::symbols::Kallsyms;

use crate::board::facts::{Abilities, Basics, Facts, LinkProcesses, Pmu};
use crate::board::spec::Spec;
use crate::board::{cores, parse_cpu_list};

/// Each PMU's name in sysfs and its `cpus` file, as the SoC's device tree makes them.
pub const BIG_LITTLE: [(&str, [(&str, &str); 2]); 3] = [
    ("RK3399", [("armv8_cortex_a53", "0-3"), ("armv8_cortex_a72", "4-5")]),
    ("Exynos 5422", [("armv7_cortex_a15", "4-7"), ("armv7_cortex_a7", "0-3")]),
    ("i.MX8QM", [("armv8_cortex_a53", "0-3"), ("armv8_cortex_a72", "4-5")]),
];

const FIELDS: &str = "field:long id; offset:8; size:4; signed:1;
    field:char prev_comm[16]; offset:8; size:16; signed:0;
    field:pid_t prev_pid; offset:24; size:4; signed:1;
    field:pid_t pid; offset:24; size:4; signed:1;
    field:long prev_state; offset:32; size:4; signed:1;
    field:pid_t next_pid; offset:52; size:4; signed:1;";

pub fn tracepoint(name: &str) -> Spec {
    Spec { format: Some(Format::from(FIELDS.to_string())), ..Spec::new(name, kind::TRACEPOINT, 7) }
}

/// Root on two Cortex-A9s over SSH, with a mainline kernel of this version.
pub fn linux(version: (u32, u32)) -> Facts {
    let calls = [SYSCALL_ENTRY, SYSCALL_EXIT, "syscalls:sys_enter_futex"];
    let names = SCHED.into_iter().filter(|&name| name != WAKEUPS[0] || version >= (4, 3));
    Facts {
        basics: Basics {
            target: "root@board".into(),
            arch: Arch::Arm,
            board: None,
            version,
            online_cpus: vec![0, 1],
            present_cpus: vec![0, 1],
            core_kinds: Vec::new(),
            available_memory: Some(500 << 20),
            is_root: true,
            perf_event_paranoid: Some(2),
            slow_link: None,
            counts_instructions: false,
        },
        abilities: Abilities {
            kernel: true,
            stack_dumps: version >= (3, 13),
            dummy_event: version >= (3, 12),
            mmap2: version >= (3, 16),
            clock_id: version >= (4, 1),
            caller_registers: Some(version >= (4, 2)),
        },
        requested: Vec::new(),
        default_events: vec![Spec::new("cycles", kind::HARDWARE, 0)],
        trigger_events: Vec::new(),
        tracepoints: names.chain(calls).map(tracepoint).collect(),
        pmu: Some(Pmu::Samples),
        refused_modes: Vec::new(),
        schedstats_have_a_switch: version >= (4, 6),
        max_sample_rate: Some(100_000),
        timer_resolution_ns: Some(1),
        kprobe_symbols: Kallsyms::parse("c0001000 t arm_singlestep"),
        processes: LinkProcesses { agent: 90, ssh_server: Some(80), ..<_>::default() },
        tracks: Vec::new(),
        timed_calls: Vec::new(),
        unaudited: Vec::new(),
        patching: None,
        call_warnings: Vec::new(),
    }
}

pub fn big_little(board: &str) -> Facts {
    let (_, pmus) = BIG_LITTLE.into_iter().find(|(name, _)| *name == board).unwrap();
    let pmus = pmus.map(|(name, cpus)| (name.to_string(), parse_cpu_list(cpus).unwrap()));
    let cpus = Vec::from_iter(0..pmus.iter().map(|(_, cpus)| cpus.len() as u32).sum());
    let mut facts = linux((4, 19));
    facts.basics.core_kinds = cores::kinds(&pmus, "", &cpus);
    (facts.basics.online_cpus, facts.basics.present_cpus) = (cpus.clone(), cpus);
    facts
}
