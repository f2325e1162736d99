//! From what the user asked for to what this board can do, with a warning for each difference.

use anyhow::{Result, bail};
use stackwire_protocol::attr::{Attr, flag, kind, sample};
use stackwire_protocol::calls::Calls;
use stackwire_protocol::codec::Compression;
use stackwire_protocol::flight::Flight;
use stackwire_protocol::message::{Activity, BlockedReads, EventPlan, Plan, Request};

use super::abilities::{self, Abilities};
use super::args::{CallGraph, StackEncoding};
use super::budget::Budget;
use super::events::{self, Spec};
use super::pmu::Pmu;
use super::refusal::errno::{EINVAL, EOPNOTSUPP};
use super::{Device, JobArgs, SamplingArgs, fallback, kernel, refusal};
use crate::profile::{Event, Origin, Role, Warning};
use crate::recording::KernelInfo;
use crate::symbols::Kallsyms;
use crate::terminal;

const DEFAULT_FREQUENCY: u64 = 997;
const SCHEDSTATS: &str = "/proc/sys/kernel/sched_schedstats";

/// Gathers events, and then makes the plan for the agent.
pub struct Planner<'a> {
    pub device: &'a Device,
    pub job: &'a JobArgs,
    pub(super) args: &'a SamplingArgs,
    abilities: Abilities,
    pmu: Option<Pmu>,
    pub(super) chosen: Vec<(Spec, Usage)>,
    warnings: Vec<Warning>,
    pub(super) flight: Option<Flight>,
    pub(super) calls: Option<Calls>,
    pub(super) origin: Origin,
}

/// How an event is recorded.
#[derive(Clone, Copy)]
pub struct Usage {
    pub stacks: bool,
    /// On every CPU, whichever processes the job is.
    pub whole_system: bool,
}

pub struct Planned {
    pub plan: Plan,
    pub events: Vec<Event>,
    pub stack_size: u32,
    pub kernel: (KernelInfo, Kallsyms),
    pub warnings: Vec<Warning>,
    /// As far as the choice of events settles it.
    pub origin: Origin,
}

impl<'a> Planner<'a> {
    pub fn new(device: &'a Device, job: &'a JobArgs, args: &'a SamplingArgs) -> Result<Self> {
        if let Some(cpu) = job
            .cpus
            .iter()
            .flatten()
            .chain(&args.agent_cpu)
            .find(|cpu| !device.online_cpus.contains(cpu))
        {
            bail!("the board has no CPU {cpu} online. It has {:?}.", device.online_cpus);
        }
        let abilities = Abilities::probe(device)?;
        let mut planner = Self {
            device,
            job,
            args,
            abilities,
            pmu: None,
            chosen: Vec::new(),
            warnings: Vec::new(),
            flight: None,
            calls: None,
            origin: Origin::default(),
        };
        if !abilities.kernel {
            planner.warn(
                "user-mode-only",
                format!(
                    "recording user mode only: {}",
                    refusal::privilege(device, "watch the kernel", 1)?
                ),
            );
        }
        if !abilities.stack_dumps && args.stack_size() > 0 {
            planner.warn(
                "no-stack-dumps",
                "this kernel cannot dump user stacks: that came with Linux 3.13 on arm and 3.15 on arm64.\n\
                 Recording the kernel's own walk of frame pointers. Build with -marm -mapcs-frame \
                 -fno-omit-frame-pointer to get callers from it.",
            );
        }
        Ok(planner)
    }

    pub fn warn(&mut self, code: &str, message: impl Into<String>) {
        let warning = Warning::new(code, message);
        terminal::warn(&warning.message);
        self.warnings.push(warning);
    }

    /// Adds the events given with `-e`, or else the best one for CPU time that works here.
    pub fn add_requested(&mut self) -> Result<()> {
        self.add_all(events::resolve(self.device, &self.args.events)?)
    }

    pub(super) fn add_cpu_time(&mut self) -> Result<()> {
        self.add_all(Vec::new())
    }

    pub(super) fn has_caller_registers(&self) -> bool {
        self.abilities.caller_registers != Some(false)
    }

    pub(super) fn has_stack_dumps(&self) -> bool {
        self.abilities.stack_dumps
    }

    fn add_all(&mut self, mut specs: Vec<Spec>) -> Result<()> {
        let device = self.device;
        let is_default = specs.is_empty();
        if is_default && device.agent.traits().counts_instructions {
            specs.push(Spec::cpu_clock());
        } else if is_default {
            let of_board = device.board.as_ref().and_then(|board| board.default_event.as_deref());
            specs = events::lookup(device, of_board.unwrap_or("cycles"))?;
        }
        for spec in specs {
            let spec = if spec.uses_pmu() { self.fit_to_pmu(spec, !is_default)? } else { spec };
            if self
                .chosen
                .iter()
                .all(|(other, _)| (&other.name, &other.filter) != (&spec.name, &spec.filter))
            {
                self.add(spec, Usage { stacks: true, whole_system: false })?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, mut spec: Spec, usage: Usage) -> Result<()> {
        if !self.abilities.kernel {
            // These happen in the kernel alone, and would open only to stay silent.
            if spec.attr.flags & flag::EXCLUDE_USER != 0 || fallback::needs_the_macro(&spec) {
                bail!(refusal::privilege(self.device, &format!("record `{}`", spec.name), 1)?);
            }
            spec.attr.flags |= flag::EXCLUDE_KERNEL;
        }
        if spec.name.starts_with("sched:sched_stat_")
            && self.device.agent.text(SCHEDSTATS)?.as_deref() == Some("0")
        {
            let request =
                Request::Set { path: SCHEDSTATS.into(), value: "1".into(), undo: "0".into() };
            if self.device.agent.call(request)?.is_err() {
                self.warn("no-schedstats", "`sched:sched_stat_*` stays silent until root runs `sysctl kernel.sched_schedstats=1`.");
            }
        }
        self.chosen.push((spec, usage));
        Ok(())
    }

    fn fit_to_pmu(&mut self, spec: Spec, asked_for: bool) -> Result<Spec> {
        let pmu = *match &mut self.pmu {
            Some(pmu) => pmu,
            unknown => unknown.insert(Pmu::probe(self.device, &self.abilities, asked_for)?),
        };
        let modes = spec.excluded_modes();
        let refuses_modes = modes != 0
            && abilities::probe(self.device, spec.attr, Activity::None)?
                .is_err_and(|failure| matches!(failure.errno, EOPNOTSUPP | EINVAL));
        let no_modes =
            format!("this PMU cannot tell user from kernel mode, so it refuses `{}`.", spec.name);
        let clock = Spec::cpu_clock().excluding(modes);
        let (code, why, instead) = match pmu.objection(&spec.name) {
            _ if refuses_modes && spec.is_cycles() => ("pmu-exclude-unsupported", no_modes, clock),
            Some(why) if spec.is_cycles() => ("pmu-fallback", why, clock),
            Some(why) if spec.attr.kind <= kind::RAW => bail!(
                "{why}\nUse -e cpu-clock. {} shows the fix, if there is one.",
                self.device.doctor()
            ),
            _ if refuses_modes => ("pmu-exclude-unsupported", no_modes, spec.excluding(0)),
            _ => return Ok(spec),
        };
        let more = if pmu == Pmu::CountsOnly { "shows the device-tree fix" } else { "says more" };
        self.warn(
            code,
            format!("{why}\nRecording with `{}`. {} {more}.", instead.name, self.device.doctor()),
        );
        Ok(instead)
    }

    pub fn finish(mut self) -> Result<Planned> {
        let (device, args) = (self.device, self.args);
        let kernel = if self.abilities.kernel { kernel::read(device)? } else { Default::default() };
        if self.abilities.kernel && kernel.1.is_empty() && kernel.0.text_start.is_none() {
            self.warn("no-kernel-symbols", kernel::explain_absence(device)?);
        }
        let frequency = self.frequency()?;
        let stack_size = if self.abilities.stack_dumps { args.stack_size() } else { 0 };
        let chosen = std::mem::take(&mut self.chosen);
        let is_blank = |spec: &Spec| {
            self.abilities.caller_registers == Some(false) && fallback::needs_the_macro(spec)
        };
        let mut described: Vec<_> = (chosen.iter())
            .map(|(spec, usage)| match is_blank(spec) {
                true if usage.stacks && stack_size > 0 => {
                    self.describe(spec, Usage { stacks: false, ..*usage }, Role::Joined, frequency)
                }
                true => {
                    self.describe(spec, Usage { stacks: false, ..*usage }, Role::Own, frequency)
                }
                false => self.describe(spec, *usage, Role::Own, frequency),
            })
            .collect();
        let blocked_reads = self.add_helpers(&mut described)?;
        let (mut events, plans): (Vec<_>, Vec<_>) = described.into_iter().unzip();
        events.extend(blocked_reads.iter().map(|_| Event {
            name: "/proc".into(),
            has_stacks: true,
            role: Role::BlockedRead,
            ..Event::default()
        }));
        let budget = Budget::new(device, args.memory, &events, stack_size);
        let is_slow = device.agent.traits().bytes_per_second.is_some();
        let plan = Plan {
            events: plans,
            tracker: self.abilities.tracker(),
            online_cpus: device.online_cpus.clone(),
            ring_bytes: budget.ring,
            queue_bytes: budget.queue,
            history_bytes: budget.history,
            // Each flush costs deflate a table of codes. The flight recorder looks at the time as often.
            flush_ms: if is_slow && self.flight.is_none() { 500 } else { 250 },
            compression: if is_slow { Compression::Deflate } else { Compression::Lz4 },
            lean: args.stacks.map_or(is_slow, |stacks| stacks == StackEncoding::Lean),
            nice: args.agent_nice,
            carriers: device.carriers()?,
            cpu: args.agent_cpu,
            blocked_reads,
            flight: self.flight.take(),
            calls: self.calls.take(),
        };
        Ok(Planned {
            plan,
            events,
            stack_size,
            kernel,
            warnings: self.warnings,
            origin: self.origin,
        })
    }

    fn frequency(&mut self) -> Result<u64> {
        let timed = self.chosen.iter().filter(|(spec, _)| spec.is_clock() || spec.uses_pmu());
        let is_raw = self.args.stacks == Some(StackEncoding::Raw);
        let fitting = super::slow_link::fitting_rate(self.device, timed.count(), is_raw);
        let wanted = self.args.frequency.or(fitting).unwrap_or(DEFAULT_FREQUENCY);
        let limit = self
            .device
            .sysctl("perf_event_max_sample_rate")?
            .map_or(100_000, |limit| limit.max(1) as u64);
        if wanted > limit && wanted != u64::MAX {
            let message = format!(
                "the kernel throttles sampling above {limit} Hz, so that is the rate. The sysctl kernel.perf_event_max_sample_rate raises it."
            );
            self.warn("rate-lowered", message);
        }
        self.fit_to_timers(wanted.min(limit))
    }

    /// Otherwise each sample would stand for less time than has passed since the last.
    fn fit_to_timers(&mut self, wanted: u64) -> Result<u64> {
        if !self.chosen.iter().any(|(spec, _)| spec.is_clock()) {
            return Ok(wanted);
        }
        let tick = self.device.timer_resolution_ns()?.unwrap_or(1);
        let limit = (1_000_000_000 / tick.max(1)).max(1);
        if wanted > limit {
            let message = format!(
                "this kernel's timers fire at most {limit} times a second, so that is the rate. {} shows the fix.",
                self.device.doctor()
            );
            self.warn("rate-lowered", message);
        }
        Ok(wanted.min(limit))
    }

    fn describe(
        &self,
        spec: &Spec,
        usage: Usage,
        role: Role,
        frequency: u64,
    ) -> (Event, EventPlan) {
        let mut attr = spec.attr;
        let period = self.args.period.filter(|_| !role.is_helper() && !usage.whole_system);
        let frequency =
            (period.is_none() && (spec.is_clock() || spec.uses_pmu())).then_some(frequency);
        attr.period = match frequency {
            Some(frequency) if spec.is_clock() => 1_000_000_000 / frequency,
            Some(frequency) => {
                attr.flags |= flag::FREQ;
                frequency
            }
            None => period.unwrap_or(1),
        };
        // Asking for the period makes a software event sample every hit, whatever period was set.
        if attr.flags & flag::FREQ != 0 || attr.period == 1 {
            attr.sample_type |= sample::PERIOD;
        }
        if spec.format.is_some() && !role.is_helper() {
            attr.sample_type |= sample::RAW;
        }
        let has_stacks = usage.stacks && self.args.call_graph() != CallGraph::None;
        if usage.stacks {
            self.ask_for_stacks(&mut attr, role);
        }
        let format = spec.format.clone().filter(|_| !role.is_helper());
        let event = Event {
            name: spec.name.clone(),
            unit: spec.unit(),
            frequency,
            has_stacks,
            role,
            format,
            continues: spec.continues,
        };
        (
            event,
            EventPlan {
                attr: self.abilities.finish(attr),
                filter: spec.filter.clone(),
                whole_system: usage.whole_system,
            },
        )
    }

    fn ask_for_stacks(&self, attr: &mut Attr, role: Role) {
        if !role.is_helper() {
            attr.sample_type |= sample::CALL_CHAIN;
        }
        match self.args.call_graph() {
            CallGraph::Dump(_) if self.abilities.stack_dumps => {
                attr.sample_type |= sample::USER_REGISTERS | sample::USER_STACK;
                attr.flags |= flag::EXCLUDE_USER_CHAIN;
                (attr.user_registers, attr.user_stack_size) =
                    (abilities::user_registers(self.device), self.args.stack_size());
            }
            CallGraph::None => attr.flags |= flag::EXCLUDE_USER_CHAIN,
            _ => {}
        }
    }

    /// Adds the events that lend their stacks to those that the kernel gives none.
    fn add_helpers(
        &mut self,
        described: &mut Vec<(Event, EventPlan)>,
    ) -> Result<Option<BlockedReads>> {
        let joined: Vec<_> = described
            .iter()
            .zip(0u16..)
            .filter(|((event, _), _)| event.role == Role::Joined)
            .collect();
        if self.args.kprobe {
            if joined.is_empty() {
                self.warn("kprobe-unused", "--kprobe is ignored, because these events need no help with their stacks here.");
            } else {
                let marks =
                    kernel::symbols_named(self.device, fallback::KPROBE_MARKS.as_flattened())?;
                fallback::check_kprobe_is_safe(self.device.arch, &marks)?;
            }
        }
        if joined.is_empty() {
            return Ok(None);
        }
        let whole_system = joined.iter().any(|((_, plan), _)| plan.whole_system);
        // A read is known to belong to a wait only if every switch of the thread is seen.
        let sees_every_switch = |(event, plan): &(Event, EventPlan)| {
            event.is_switch() && plan.filter.is_none() && plan.attr.period == 1
        };
        let switches: Vec<_> = joined
            .iter()
            .filter(|(both, _)| sees_every_switch(both) && self.job.cpus.is_none())
            .map(|&(_, index)| index)
            .collect();
        let probe_suffices =
            self.args.kprobe && joined.iter().all(|((event, _), _)| event.fires_in_switch());
        // A thread that leaves a call on a CPU that we do not watch would seem to be in it still.
        let mut helpers = if probe_suffices || self.job.cpus.is_some() {
            Vec::new()
        } else {
            fallback::system_calls(self.device)?
        };
        let mut ways =
            Vec::from_iter((!helpers.is_empty()).then_some("the entry of the system call"));
        if self.args.kprobe {
            helpers.push((fallback::add_schedule_probe(self.device)?, Role::ScheduleCall));
            ways.push("a probe on `schedule`");
        }
        let reads = (helpers.is_empty() && !switches.is_empty()).then(|| {
            ways.push("/proc, for waits over 20 ms");
            BlockedReads {
                after_events: switches,
                event: described.len() as u16,
                stack_size: self.args.stack_size(),
            }
        });
        for (spec, role) in helpers {
            described.push(self.describe(
                &spec,
                Usage { stacks: role != Role::SyscallExit, whole_system },
                role,
                0,
            ));
        }
        let way = if ways.is_empty() {
            "They will have none".into()
        } else {
            format!("Taking them from {}", ways.join(" and "))
        };
        let message = format!(
            "this kernel lacks `perf_arch_fetch_caller_regs`, so it gives tracepoints no stacks.\n{way}. {} shows the patch.",
            self.device.doctor()
        );
        self.warn("no-caller-regs", message);
        Ok(reads)
    }
}
