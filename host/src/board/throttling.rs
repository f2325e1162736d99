//! The kernel lowers its limit on sampling for good when it finds the PMU's interrupts slow.
//! It says so from an interrupt each time, and a slow console then stalls a CPU for milliseconds.

use anyhow::Result;
use stackwire_protocol::message::{Request, Sharing};

use super::Device;

const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
/// Of a CPU, that the interrupts may take. At 0 and at 100 the kernel does not look.
const SHARE: &str = "/proc/sys/kernel/perf_cpu_time_max_percent";
/// Samples a second on a CPU. Even at 50 µs each, they stay within the kernel's usual quarter.
const MODEST_RATE: u64 = 5000;
const LOG_LEVELS: &str = "/proc/sys/kernel/printk";
/// At this level, a console shows errors but no warnings.
const QUIET: u32 = 4;

/// The share that the kernel had before.
pub struct Paused(String);

fn set(path: &str, value: &str, undo: &str) -> Request {
    let (path, value, undo) = (path.into(), value.into(), undo.into());
    Request::Set { path, value, undo, sharing: Sharing::Alone }
}

/// Has the agent restore the limit when it ends. If `rate` is modest, it is not lowered until then.
pub fn pause(device: &Device, rate: u64) -> Result<Option<Paused>> {
    // Only root may write these, and others can do nothing about that.
    if !device.basics.is_root {
        return Ok(None);
    }
    let files = device.agent.read_each([LIMIT, SHARE, LOG_LEVELS])?;
    let number = |index: usize| {
        let text = String::from_utf8_lossy(files.get(index)?.as_ref()?);
        text.split_whitespace().next()?.parse::<u32>().ok()
    };
    // It comes first, to be undone last: the limit cannot be written while the share is 0.
    let limit = number(0).map(|limit| limit.to_string());
    let mut requests = Vec::from_iter(limit.map(|limit| set(LIMIT, &limit, &limit)));
    let share = number(1).filter(|share| (1..100).contains(share) && rate <= MODEST_RATE);
    let share = share.map(|share| share.to_string());
    if let Some(share) = &share {
        // Since Linux 4.6 this prints a warning of its own, which the console is spared.
        let level = number(2).filter(|&level| level > QUIET).map(|level| level.to_string());
        requests.extend(level.iter().map(|level| set(LOG_LEVELS, &QUIET.to_string(), level)));
        requests.push(set(SHARE, "0", share));
        requests.extend(level.iter().map(|level| set(LOG_LEVELS, level, level)));
    }
    device.agent.call_all(requests)?;
    Ok(share.map(Paused))
}

impl Paused {
    pub fn resume(self, device: &Device) -> Result<()> {
        device.agent.call(set(SHARE, &self.0, &self.0)).map(drop)
    }
}
