//! Noticing CPUs that go offline and come back, as all but one do in each suspend.
//!
//! The kernel ends a CPU's own events for good, and tells no one. Polling sysfs would miss a short
//! absence, so each CPU gets an idle event: once its time stands still, the CPU has been away.

use std::fs::File;

use nix::errno::Errno;
use stackwire_protocol::attr::{Attr, kind};

use crate::{clock, events, sys};

/// How often to look while a CPU is expected back, and at most.
const INTERVAL: u64 = 20 * clock::MILLISECOND;
const READ_TIME_ENABLED: u64 = 1;

#[derive(Default)]
pub struct Watch {
    cpus: Vec<Cpu>,
    checked: u64,
    is_urgent: bool,
}

struct Cpu {
    number: u32,
    sentinel: Option<File>,
    enabled_ns: u64,
    /// Nothing that ran on it before this time was missed.
    covered_until: u64,
    has_gone: bool,
}

fn sentinel(cpu: i32) -> nix::Result<File> {
    let (kind, config, read_format) = (kind::SOFTWARE, sys::IDLE_EVENT, READ_TIME_ENABLED);
    sys::perf_event_open(&Attr { kind, config, read_format, ..Attr::default() }, -1, cpu)
}

pub fn is_offline(cpu: i32) -> bool {
    matches!(sentinel(cpu), Err(Errno::ENODEV))
}

impl Watch {
    /// It must start before the events that it is for are opened.
    pub fn start(numbers: &[u32]) -> Self {
        let mut watch = Self::default();
        for &number in numbers {
            let (enabled_ns, covered_until, has_gone) = (0, 0, false);
            watch.cpus.push(Cpu { number, sentinel: None, enabled_ns, covered_until, has_gone });
        }
        watch.check(&mut |_, _, _| {});
        watch
    }

    /// When the next check is due, if that is sooner than a few times a second.
    pub fn alarm(&self) -> u64 {
        if self.is_urgent { self.checked + INTERVAL } else { u64::MAX }
    }

    /// Reports each change: the CPU, until when it was covered, and whether it is online now.
    pub fn check(&mut self, report: &mut dyn FnMut(u32, u64, bool)) {
        let (now, before) = (clock::monotonic(), self.checked);
        if now < before + INTERVAL {
            return;
        }
        self.is_urgent = false;
        for cpu in &mut self.cpus {
            if let Some(sentinel) = &cpu.sentinel {
                let [_, enabled_ns] = events::read(sentinel).unwrap_or_default();
                let progress = enabled_ns.saturating_sub(cpu.enabled_ns);
                if progress > 0 {
                    (cpu.enabled_ns, cpu.covered_until) = (enabled_ns, now.min(before + progress));
                    self.is_urgent |= cpu.covered_until + INTERVAL / 2 < now;
                    continue;
                }
                cpu.has_gone = true;
                report(cpu.number, cpu.covered_until, false);
            }
            cpu.sentinel = sentinel(cpu.number as i32).ok();
            match cpu.sentinel {
                Some(_) => report(cpu.number, cpu.covered_until, true),
                None => self.is_urgent |= cpu.has_gone,
            }
            (cpu.enabled_ns, cpu.covered_until) = (0, now);
        }
        self.checked = clock::monotonic();
    }
}
