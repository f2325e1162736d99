//! Trying an event on the agent itself, to learn what the kernel and the PMU really do.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use stackwire_protocol::attr::Attr;
use stackwire_protocol::message::{Activity, Probed};

use crate::failure::Result;
use crate::ring::Ring;
use crate::ring::parse;
use crate::{clock, events, sys};

const THIS_THREAD: Pid = Pid::from_raw(0);
const RING_BYTES: usize = 64 << 10;
/// Dozens of samples at the rate that the host probes with.
const SPIN: u64 = 40 * clock::MILLISECOND;

pub fn probe(attr: &Attr, activity: Activity) -> Result<Probed> {
    match activity {
        Activity::Spin => probe_each_cpu(attr),
        Activity::OpenOn(cpu) => probe_on(attr, Activity::None, cpu as i32),
        _ => probe_on(attr, activity, -1),
    }
}

fn probe_on(attr: &Attr, activity: Activity, cpu: i32) -> Result<Probed> {
    let event = sys::perf_event_open(attr, 0, cpu)?;
    let mut probed = Probed::default();
    let mut ring = match activity {
        Activity::None => return Ok(probed),
        _ => Ring::map(event, RING_BYTES)?,
    };
    if let Activity::Sleep = activity {
        // A sleep can be over before the thread has left its CPU.
        probed.sampled = (0..20).any(|_| {
            clock::sleep_ms(2);
            take_samples(&mut ring, &mut probed)
        });
    } else {
        probed.sampled = spin_until_sampled(&mut ring, &mut probed);
    }
    [probed.count] = events::read(&ring.owner)?;
    Ok(probed)
}

fn spin_until_sampled(ring: &mut Ring, probed: &mut Probed) -> bool {
    let deadline = clock::thread_cpu_time() + SPIN;
    while clock::thread_cpu_time() < deadline {
        // The time has to pass in user mode, for an event that excludes the kernel.
        (0..20_000).for_each(|turn| _ = std::hint::black_box(turn));
        if take_samples(ring, probed) {
            return true;
        }
    }
    false
}

fn take_samples(ring: &mut Ring, probed: &mut Probed) -> bool {
    let mut any = false;
    ring.refresh();
    while let Some(record) = ring.peek() {
        if let Some(blank) = parse::has_blank_registers(record) {
            probed.blank_registers |= blank;
            any = true;
        }
        ring.consume();
    }
    any
}

/// Moves the calling thread to one CPU.
pub fn move_to(cpu: u32) -> nix::Result<()> {
    pin(THIS_THREAD, cpu)
}

/// Keeps a thread on one CPU.
pub fn pin(thread: Pid, cpu: u32) -> nix::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu as usize)?;
    sched_setaffinity(thread, &only)
}

/// The CPUs that the calling thread may run on. Dropping this gives them back.
pub struct SavedCpus(CpuSet);

impl SavedCpus {
    pub fn new() -> nix::Result<Self> {
        sched_getaffinity(THIS_THREAD).map(Self)
    }
}

impl Drop for SavedCpus {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &self.0);
    }
}

/// Probes on each CPU that we may run on: a PMU's interrupt can be wired to only some of them.
fn probe_each_cpu(attr: &Attr) -> Result<Probed> {
    let allowed = SavedCpus::new()?;
    let mut result = Ok(Probed::default());
    for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.0.is_set(cpu) == Ok(true)) {
        let _ = move_to(cpu as u32);
        result = probe_on(attr, Activity::Spin, cpu as i32);
        if !result.as_ref().is_ok_and(|probed| probed.sampled) {
            break;
        }
    }
    result
}
