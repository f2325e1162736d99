//! Noticing that this program did not run for a while, as when the laptop was closed.
//!
//! The agent then hears nothing and ends, which looks like a failed link and is not.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use stackwire_profile::units;

const TICK: Duration = Duration::from_secs(1);
/// No agent gives up sooner.
const SHORTEST: Duration = Duration::from_secs(12);
/// A link that outlived a pause by this long has failed for another reason.
const AFTERMATH: Duration = Duration::from_secs(150);

pub struct Pauses(Arc<Mutex<Ticks>>);

/// They go by the wall clock, since the monotonic one stops in a suspend.
struct Ticks {
    last: SystemTime,
    /// Its end and its length.
    pause: Option<(SystemTime, Duration)>,
}

impl Ticks {
    /// Gives the length of a pause that has ended lately.
    fn tick(&mut self, now: SystemTime) -> Option<Duration> {
        let since = |then| now.duration_since(then).unwrap_or_default();
        let gap = since(std::mem::replace(&mut self.last, now));
        if gap >= SHORTEST {
            self.pause = Some((now, gap));
        }
        self.pause.filter(|&(end, _)| since(end) < AFTERMATH).map(|(_, length)| length)
    }
}

fn tick(ticks: &Mutex<Ticks>) -> Option<Duration> {
    ticks.lock().unwrap_or_else(PoisonError::into_inner).tick(SystemTime::now())
}

impl Pauses {
    pub fn watch() -> Self {
        let ticks = Arc::new(Mutex::new(Ticks { last: SystemTime::now(), pause: None }));
        let watched = Arc::downgrade(&ticks);
        std::thread::spawn(move || {
            while watched.upgrade().map(|ticks| tick(&ticks)).is_some() {
                std::thread::sleep(TICK);
            }
        });
        Self(ticks)
    }

    /// Why the agent has gone, if a pause explains it.
    pub fn blame(&self) -> Option<String> {
        let length = units::duration(tick(&self.0)?.as_nanos() as u64);
        Some(format!(
            "this machine was suspended, or stackwire was stopped, for {length}, so the agent \
             gave up waiting for it. Keep it awake, as with `systemd-inhibit stackwire ...`."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_blamed_for_a_while_and_a_busy_moment_never() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut ticks = Ticks { last: at(0), pause: None };
        let mut blamed = |seconds| ticks.tick(at(seconds)).map(|length| length.as_secs());
        assert_eq!([1, 6, 606, 607].map(&mut blamed), [None, None, Some(600), Some(600)]);
        assert_eq!(Vec::from_iter((608..800).map(blamed)).pop(), Some(None));
    }
}
