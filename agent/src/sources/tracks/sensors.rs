//! Files that may block. One worker reads them all in turn. Whenever it is stuck, another takes
//! over the rest, so a sensor that hangs costs only its own readings.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stackwire_protocol::tracks::Sensor;
use stackwire_stream::readings::Reading;

use super::text::TextFile;
use crate::failure::lock;
use crate::{clock, sys};

pub const STACK_BYTES: usize = 64 << 10;
/// After this long without an answer from any file, the rest get another worker.
const PATIENCE: Duration = Duration::from_millis(3);

struct Slot {
    /// None while a worker has it.
    source: Option<TextFile>,
    is_timed: bool,
    /// The current round waits for it.
    is_awaited: bool,
    /// With its time.
    answer: Option<(u64, Reading)>,
}

#[derive(Default)]
struct State {
    slots: Vec<Slot>,
    /// The first slot that no worker has come to in this round.
    next: usize,
    awaited: usize,
    idle_workers: usize,
    is_over: bool,
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    has_work: Condvar,
    is_done: Condvar,
}

pub struct Sensors {
    pool: Arc<Pool>,
    interval_ns: u64,
}

impl Sensors {
    pub fn new(sensors: Vec<Sensor>, interval_ns: u64) -> Self {
        let slot = |Sensor { path, is_timed }| {
            let source = Some(TextFile::new(path));
            Slot { source, is_timed, is_awaited: false, answer: None }
        };
        let state = State { slots: sensors.into_iter().map(slot).collect(), ..State::default() };
        Self { pool: Arc::new(Pool { state: state.into(), ..Pool::default() }), interval_ns }
    }

    /// An answer that takes longer than `wait_ns` goes into a later record.
    pub fn read(&self, time: u64, wait_ns: u64, out: &mut Vec<Reading>) {
        let mut state = lock(&self.pool.state);
        state.slots.iter_mut().for_each(|slot| slot.is_awaited = slot.source.is_some());
        (state.next, state.awaited) = (0, state.slots.iter().filter(|it| it.is_awaited).count());
        // It counts waits and not time, or a board that stood still would make every file late.
        let (mut waits, mut seen) = (wait_ns / PATIENCE.as_nanos() as u64, 0);
        while state.awaited > 0 && waits > 0 {
            if state.next == seen && seen < state.slots.len() {
                self.add_worker(&state);
            }
            (waits, seen) = (waits - 1, state.next);
            let waited = self.pool.is_done.wait_timeout(state, PATIENCE);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        for slot in &mut state.slots {
            let (answered, reading) = slot.answer.take().unwrap_or((time, Reading::Late));
            out.push(reading);
            if slot.is_timed {
                let hundredths = answered.wrapping_sub(time) as i64 * 100 / self.interval_ns as i64;
                out.push(Reading::Number(hundredths as u64));
            }
        }
    }

    fn add_worker(&self, state: &MutexGuard<State>) {
        if state.idle_workers > 0 {
            return self.pool.has_work.notify_one();
        }
        let pool = self.pool.clone();
        // Without one, the files are late, and the host says so.
        let _ = sys::Thread::spawn(STACK_BYTES, move || pool.work());
    }
}

impl Pool {
    fn work(&self) {
        let mut state = lock(&self.state);
        while !state.is_over {
            let index = state.next;
            if index == state.slots.len() {
                state.idle_workers += 1;
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.idle_workers -= 1;
                continue;
            }
            state.next += 1;
            let Some(mut source) = state.slots[index].source.take() else { continue };
            drop(state);
            let reading = source.read_number();
            let answer = Some((clock::monotonic(), reading));
            state = lock(&self.state);
            let slot = &mut state.slots[index];
            (slot.source, slot.answer) = (Some(source), answer);
            if std::mem::take(&mut slot.is_awaited) {
                state.awaited -= 1;
                if state.awaited == 0 {
                    self.is_done.notify_one();
                }
            }
        }
    }
}

/// A worker that is stuck is left behind, and ends with its read or with the agent.
impl Drop for Sensors {
    fn drop(&mut self) {
        lock(&self.pool.state).is_over = true;
        self.pool.has_work.notify_all();
    }
}
