//! A thread for work that may have to wait for the job, so that the loop never does.
//!
//! Reading a process's memory or mappings takes a lock that its threads hold while they are
//! preempted, and its files may be on a slow card. A ring holds only a tenth of a second.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use stackwire_stream::record::SideBand;

use super::parcel::Parcel;
use crate::failure::{Result, lock};
use crate::{clock, sys};

const STACK_BYTES: usize = 128 << 10;
/// What an errand is taken to hold, beyond what it says.
const OWN_BYTES: usize = 128;

/// What an errand brings back.
pub enum Found {
    /// A record that the stream has not seen yet.
    New(SideBand),
    /// One that it has seen, and that had to keep its place behind others.
    Passed(SideBand),
    /// It has been admitted already.
    Sample(Box<Parcel>),
}

pub type Errand = Box<dyn FnOnce(&mut Vec<Found>) + Send>;

#[derive(Default)]
struct State {
    todo: Vec<(Errand, usize)>,
    found: Vec<Found>,
    /// The bytes of all errands that are done.
    done: usize,
    is_over: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
}

/// Errands are run in order. Their bytes are counted, to tell how far the thread has come.
pub struct Errands {
    shared: Arc<Shared>,
    given: usize,
    announced: usize,
    /// Of those whose findings were taken.
    taken: usize,
}

impl Errands {
    pub fn start() -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        sys::Thread::spawn(STACK_BYTES, move || theirs.work())?;
        Ok(Self { shared, given: 0, announced: 0, taken: 0 })
    }

    /// It may not start before [`Self::announce`].
    pub fn add(&mut self, bytes: usize, errand: Errand) {
        self.given = self.given.wrapping_add(OWN_BYTES + bytes);
        lock(&self.shared.state).todo.push((errand, self.given));
    }

    /// One wake-up serves all that were added since the last.
    pub fn announce(&mut self) {
        if std::mem::replace(&mut self.announced, self.given) != self.given {
            self.shared.has_work.notify_one();
        }
    }

    pub fn take(&mut self) -> Vec<Found> {
        let mut state = lock(&self.shared.state);
        self.taken = state.done;
        std::mem::take(&mut state.found)
    }

    /// It stands for all errands so far.
    pub fn mark(&self) -> usize {
        self.given
    }

    /// Whether all that was found up to `mark` has been taken.
    pub fn has_reached(&self, mark: usize) -> bool {
        self.taken.wrapping_sub(mark) as isize >= 0
    }

    pub fn backlog(&self) -> usize {
        self.given.wrapping_sub(self.taken)
    }

    /// Says whether it is through. It gives up once no errand has ended for so long.
    pub fn wait(&mut self, patience: u64) -> bool {
        self.announce();
        let (mut seen, mut since) = (self.taken, clock::monotonic());
        loop {
            let (done, now) = (lock(&self.shared.state).done, clock::monotonic());
            if std::mem::replace(&mut seen, done) != done {
                since = now;
            }
            if done == self.given || now - since > patience {
                return done == self.given;
            }
            clock::sleep_ms(1);
        }
    }
}

impl Shared {
    fn work(&self) {
        let mut state = lock(&self.state);
        while !state.is_over {
            if state.todo.is_empty() {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
            for (errand, done) in std::mem::take(&mut state.todo) {
                drop(state);
                let mut found = Vec::new();
                errand(&mut found);
                state = lock(&self.state);
                state.found.append(&mut found);
                state.done = done;
            }
        }
    }
}

/// A thread that is stuck is left behind, and ends with its errand or with the agent.
impl Drop for Errands {
    fn drop(&mut self) {
        lock(&self.shared.state).is_over = true;
        self.shared.has_work.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use stackwire_stream::record::SideBandKind;

    use super::*;

    #[test]
    fn an_errand_that_hangs_holds_up_later_ones_and_never_the_caller() {
        let (mut errands, (release, gate)) =
            (Errands::start().ok().unwrap(), std::sync::mpsc::channel());
        let find = |time| Found::New(SideBand { time, kind: SideBandKind::Round });
        errands.add(0, Box::new(move |found| found.push(find(gate.recv().unwrap()))));
        errands.add(0, Box::new(move |found| found.push(find(2))));
        let mark = errands.mark();
        assert!(!errands.wait(clock::MILLISECOND));
        assert!(errands.take().is_empty() && !errands.has_reached(mark));
        release.send(1).unwrap();
        assert!(errands.wait(u64::MAX));
        let times = errands.take().into_iter().map(|found| match found {
            Found::New(side_band) => side_band.time,
            _ => 0,
        });
        assert_eq!(Vec::from_iter(times), [1, 2]);
        assert!(errands.has_reached(mark) && errands.backlog() == 0);
    }
}
