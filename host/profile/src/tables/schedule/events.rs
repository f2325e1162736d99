//! The scheduler's tracepoints, read by the layout that the recorded kernel gave.

use crate::{Context, Event, Field, Profile, Sample};
use stackwire_stream::Departure;

/// A thread as a tracepoint names it.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub tid: u32,
    pub priority: i32,
    pub comm: &'a [u8],
}

pub enum SchedEvent<'a> {
    Switch {
        prev: Named<'a>,
        departure: Departure,
        next: Named<'a>,
    },
    /// `by` is the thread that was on the CPU.
    Wakeup {
        woken: Named<'a>,
        cpu: u16,
        by: u32,
        is_birth: bool,
    },
    Migration {
        tid: u32,
        cpu: u16,
    },
    InterruptEntry(Context, String),
    InterruptExit(Context),
    /// With the name that its entry will have.
    SoftirqRaised(String),
    /// It may fire from the first time on, and should by the second. Both are by its own clock.
    TimerSet {
        timer: i64,
        due: [i64; 2],
    },
    TimerFired {
        timer: i64,
        now: i64,
    },
    TimerDone,
    CpuSample,
}

const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Switch,
    Wakeup,
    Birth,
    Migration,
    IrqEntry,
    SoftirqEntry,
    InterruptExit(Context),
    SoftirqRaised,
    TimerSet,
    TimerFired,
    TimerDone,
    CpuSample,
}

pub struct Reader<'a> {
    profile: &'a Profile,
    /// For each event.
    layouts: Vec<Option<(Kind, Vec<&'a Field>)>>,
}

impl<'a> Reader<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let events = &profile.metadata.events;
        let has_waking = events.iter().any(|event| event.name == "sched:sched_waking");
        let cpu_time = events.iter().position(|event| event.frequency.is_some());
        let layout = |(index, event): (usize, &'a Event)| {
            let woken = "pid prio comm target_cpu common_pid";
            let (kind, fields) = match event.name.as_str() {
                _ if Some(index) == cpu_time => return Some((Kind::CpuSample, Vec::new())),
                "sched:sched_switch" => (
                    Kind::Switch,
                    "prev_pid prev_prio prev_comm next_pid next_prio next_comm prev_state",
                ),
                "sched:sched_waking" => (Kind::Wakeup, woken),
                "sched:sched_wakeup" if !has_waking => (Kind::Wakeup, woken),
                "sched:sched_wakeup_new" => (Kind::Birth, woken),
                "sched:sched_migrate_task" => (Kind::Migration, "pid dest_cpu"),
                "irq:irq_handler_entry" => (Kind::IrqEntry, "irq name"),
                "irq:softirq_entry" => (Kind::SoftirqEntry, "vec"),
                "irq:irq_handler_exit" => (Kind::InterruptExit(Context::Irq), "common_pid"),
                "irq:softirq_exit" => (Kind::InterruptExit(Context::Softirq), "common_pid"),
                "irq:softirq_raise" => (Kind::SoftirqRaised, "vec"),
                "timer:hrtimer_start" => (Kind::TimerSet, "hrtimer softexpires expires"),
                "timer:hrtimer_expire_entry" => (Kind::TimerFired, "hrtimer now"),
                "timer:hrtimer_expire_exit" => (Kind::TimerDone, "common_pid"),
                _ => return None,
            };
            let fields = fields.split(' ').map(|name| event.format.as_ref()?.field(name));
            Some((kind, fields.collect::<Option<_>>()?))
        };
        Self { profile, layouts: events.iter().enumerate().map(layout).collect() }
    }

    pub fn has_migrations(&self) -> bool {
        self.layouts.iter().flatten().any(|(kind, _)| *kind == Kind::Migration)
    }

    pub fn read(&self, sample: &Sample) -> Option<SchedEvent<'a>> {
        let (kind, fields) = self.layouts[usize::from(sample.event)].as_ref()?;
        let payload = self.profile.payload(sample);
        let number = |index: usize| fields[index].number(payload);
        let text = |index: usize| fields[index].bytes(payload)?.split(|&byte| byte == 0).next();
        let named = |first| {
            let (tid, priority) = (number(first)? as u32, number(first + 1)? as i32);
            Some(Named { tid, priority, comm: text(first + 2)? })
        };
        let softirq =
            || Some(format!("softirq {}", SOFTIRQS.get(number(0)? as usize).unwrap_or(&"?")));
        Some(match kind {
            Kind::Switch => SchedEvent::Switch {
                prev: named(0)?,
                next: named(3)?,
                departure: Departure::of(number(6)? as u32),
            },
            Kind::Wakeup | Kind::Birth => SchedEvent::Wakeup {
                woken: named(0)?,
                cpu: number(3)? as u16,
                by: number(4)? as u32,
                is_birth: *kind == Kind::Birth,
            },
            Kind::Migration => {
                SchedEvent::Migration { tid: number(0)? as u32, cpu: number(1)? as u16 }
            }
            Kind::IrqEntry => {
                let name = format!("irq {} {}", number(0)?, crate::text::lossless(text(1)?));
                SchedEvent::InterruptEntry(Context::Irq, name)
            }
            Kind::SoftirqEntry => SchedEvent::InterruptEntry(Context::Softirq, softirq()?),
            Kind::SoftirqRaised => SchedEvent::SoftirqRaised(softirq()?),
            Kind::InterruptExit(context) => SchedEvent::InterruptExit(*context),
            Kind::TimerSet => {
                SchedEvent::TimerSet { timer: number(0)?, due: [number(1)?, number(2)?] }
            }
            Kind::TimerFired => SchedEvent::TimerFired { timer: number(0)?, now: number(1)? },
            Kind::TimerDone => SchedEvent::TimerDone,
            Kind::CpuSample => SchedEvent::CpuSample,
        })
    }
}
