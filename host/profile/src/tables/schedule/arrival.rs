//! The interrupts that hold a woken thread up just after it was switched in.
//!
//! The kernel switches with interrupts off. Those that came meanwhile are taken as soon as they are
//! back on, before the thread has run any code of its own, so it is still waiting.

use crate::Context;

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
    /// The last event came from an interrupt, though no handler was open. Recording it took time.
    is_after_stray_event: bool,
}

impl Arrival {
    pub fn new(task: usize, comm: &[u8], time: u64) -> Option<Self> {
        let serves_softirqs = SOFTIRQ_THREADS.iter().any(|name| comm.starts_with(name.as_bytes()));
        let arrival =
            Self { task, waited_until: time, own_ns: 0, depth: 0, is_after_stray_event: false };
        (!serves_softirqs).then_some(arrival)
    }

    /// Takes the next event on its CPU. False once the thread is under way.
    pub fn follow(&mut self, time: u64, event: &SchedEvent, is_in_interrupt: bool) -> bool {
        let is_nested = self.depth > 0;
        let gap = if is_nested { 0 } else { time.saturating_sub(self.waited_until) };
        let is_after_stray_event = std::mem::take(&mut self.is_after_stray_event);
        let is_interrupted = self.own_ns > 0;
        match event {
            SchedEvent::Switch { .. } => return false,
            // Softirqs run at the end of the interrupt before them.
            SchedEvent::InterruptEntry(Context::Softirq, _) if is_interrupted => self.depth += 1,
            // Some cores' own timers have no handler that the kernel reports.
            SchedEvent::InterruptEntry(Context::Irq, _) | SchedEvent::TimerFired { .. } => {
                self.depth += 1;
                self.own_ns += if is_after_stray_event { 0 } else { gap };
            }
            SchedEvent::InterruptExit(_) | SchedEvent::TimerDone if is_nested => {
                (self.depth, self.waited_until) = (self.depth - 1, time);
            }
            _ if is_nested => {}
            _ if is_interrupted && is_in_interrupt => {
                (self.is_after_stray_event, self.waited_until) = (true, time);
            }
            _ => return false,
        }
        gap.max(self.own_ns) <= WAY_BACK_NS
    }
}
