//! Ctrl-C, and the other signals that ask us to end.
//!
//! While a [`Graceful`] exists, the first signal only raises its flag. Any other signal runs the
//! [`OnQuit`] actions and ends the process.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// `timeout` signals us and then its process group, which is one request and not two.
const ECHO: Duration = Duration::from_millis(200);

type Action = Box<dyn FnOnce() + Send>;

struct State {
    graceful: bool,
    requested: Option<Instant>,
    actions: Vec<Option<Action>>,
}

static STATE: Mutex<State> =
    Mutex::new(State { graceful: false, requested: None, actions: Vec::new() });

fn state() -> MutexGuard<'static, State> {
    static LISTENING: std::sync::Once = std::sync::Once::new();
    LISTENING.call_once(|| {
        if let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP]) {
            std::thread::spawn(move || signals.forever().for_each(handle));
        }
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn handle(signal: i32) {
    let mut state = state();
    if state.graceful && state.requested.get_or_insert_with(Instant::now).elapsed() < ECHO {
        return;
    }
    // The lock stays taken, so the main thread cannot report what the actions do as a failure.
    state.actions.iter_mut().rev().filter_map(Option::take).for_each(|action| action());
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

pub struct Graceful(());

impl Graceful {
    pub fn begin() -> Self {
        let mut state = state();
        (state.graceful, state.requested) = (true, None);
        Self(())
    }

    pub fn is_requested(&self) -> bool {
        state().requested.is_some()
    }
}

impl Drop for Graceful {
    fn drop(&mut self) {
        state().graceful = false;
    }
}

/// An action to take if a signal ends the process while this exists.
pub struct OnQuit(usize);

impl OnQuit {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        let mut state = state();
        state.actions.push(Some(Box::new(action)));
        Self(state.actions.len() - 1)
    }
}

impl Drop for OnQuit {
    fn drop(&mut self) {
        state().actions[self.0] = None;
    }
}
