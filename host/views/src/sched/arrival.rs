//! The interrupts that hold a woken thread up just after it was switched in.
//!
//! The kernel switches with interrupts off. Those that came meanwhile are taken as soon as they are
//! back on, before the thread has run any code of its own, so it is still waiting.

use stackwire_profile::Context;

use super::events::SchedEvent;

/// About what it takes to record a switch and to get from there to user space.
const WAY_BACK_NS: u64 = 20_000;
/// For these kernel threads, softirqs and timers are their own work.
const SOFTIRQ_THREADS: [&str; 3] = ["ksoftirqd/", "ktimer", "irq/"];

pub struct Arrival {
    pub task: usize,
    /// The switch, or the end of the last interrupt after it.
    pub waited_until: u64,
    /// How long it has had the CPU.
    own_ns: u64,
    depth: u32,
}

impl Arrival {
    pub fn new(task: usize, comm: &[u8], time: u64) -> Option<Self> {
        let serves_softirqs = SOFTIRQ_THREADS.iter().any(|name| comm.starts_with(name.as_bytes()));
        (!serves_softirqs).then_some(Self { task, waited_until: time, own_ns: 0, depth: 0 })
    }

    /// Takes the next event on its CPU. False once the thread is under way.
    pub fn follow(&mut self, time: u64, event: &SchedEvent, is_in_interrupt: bool) -> bool {
        match event {
            SchedEvent::Switch { .. } => false,
            // Some cores' own timers have no handler that the kernel reports.
            SchedEvent::InterruptEntry(..) | SchedEvent::TimerFired { .. } => {
                self.depth += 1;
                let gap = if self.depth == 1 { time.saturating_sub(self.waited_until) } else { 0 };
                // Softirqs run at the end of the interrupt before them, and not after the thread.
                if matches!(event, SchedEvent::InterruptEntry(Context::Softirq, _)) {
                    return (self.own_ns > 0 || self.depth > 1) && gap <= WAY_BACK_NS;
                }
                self.own_ns += gap;
                self.own_ns <= WAY_BACK_NS
            }
            SchedEvent::InterruptExit(_) | SchedEvent::TimerDone if self.depth > 0 => {
                self.depth -= 1;
                self.waited_until = time;
                true
            }
            _ => self.depth > 0 || is_in_interrupt,
        }
    }
}
