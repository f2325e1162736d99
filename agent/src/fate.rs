//! Whether a process that we attached to has died of a signal. Only its parent is told that.
//!
//! The kernel's tracepoint for signals shows the SIGCHLD that tells the parent, and the signal that
//! came before. Without that, `/proc` has the status until the parent collects it.

use std::sync::Mutex;

use nix::libc::{SIGCHLD, SIGKILL};
use stackwire_protocol::message::{Ending, Job, Signals};

use crate::events::Subject;
use crate::failure::lock;
use crate::opened::Event;
use crate::procfs::{self, field};
use crate::ring::Ring;
use crate::ring::parse;
use crate::{clock, descendants};

const RING_BYTES: usize = 64 << 10;

struct Watched {
    pid: u32,
    last_signal: u8,
    has_died: bool,
}

static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

/// Call it as soon as a thread exits.
pub fn notice_exit(pid: u32, tid: u32) {
    if lock(&WATCHED).iter().any(|it| it.pid == pid)
        && let Some(stat) = procfs::stat(tid)
    {
        notice_ending(pid, descendants::ending_of(stat[field::EXIT_STATUS] as i32));
    }
}

pub fn notice_ending(pid: u32, ending: Ending) {
    if let (Some(watched), Ending::Signalled(signal)) =
        (lock(&WATCHED).iter_mut().find(|it| it.pid == pid), ending)
    {
        (watched.last_signal, watched.has_died) = (signal, true);
    }
}

#[derive(Default)]
pub struct Watch {
    rings: Vec<Ring>,
    signals: Option<Signals>,
}

impl Watch {
    pub fn start(job: &Job) -> Self {
        let pids = job.pids.iter().chain(&job.tids).filter_map(|&id| procfs::process_of(id));
        *lock(&WATCHED) =
            pids.map(|pid| Watched { pid, last_signal: 0, has_died: false }).collect();
        let mut rings = Vec::new();
        if let Some(Signals { event, .. }) = &job.signals {
            for &cpu in &event.cpus {
                // A user may not be allowed to.
                if let Ok(Some(event)) = Event::open(Subject::System, event, None, cpu as i32) {
                    rings.extend(
                        event.file.try_clone().ok().and_then(|it| Ring::map(it, RING_BYTES).ok()),
                    );
                    event.enable();
                }
            }
        }
        Self { rings, signals: job.signals.clone() }
    }

    /// Call it now and then.
    pub fn read(&mut self) {
        let Some(Signals { offsets, .. }) = &self.signals else { return };
        let mut deaths = Vec::new();
        for ring in &mut self.rings {
            ring.refresh();
            while let Some(record) = ring.peek() {
                deaths.extend(notice_signal(record, offsets));
                ring.consume();
            }
        }
        for watched in lock(&WATCHED).iter_mut() {
            // A last thread that is not the first has lost its process's id by then.
            let is_nameless = |&pid: &u32| pid as i32 <= 0 && watched.last_signal != 0;
            let may_be_it = deaths.iter().any(is_nameless) || watched.last_signal == SIGKILL as u8;
            watched.has_died |= deaths.contains(&watched.pid)
                || may_be_it && !procfs::has_living_thread(watched.pid);
        }
    }

    pub fn finish(mut self) -> Option<Ending> {
        let pids = Vec::from_iter(lock(&WATCHED).iter().map(|it| it.pid));
        for pid in pids.into_iter().filter(|&pid| !procfs::has_living_thread(pid)) {
            notice_exit(pid, pid);
            // Its parent is told a moment after it shows as dead.
            clock::sleep_ms(1);
        }
        self.read();
        let first = std::mem::take(&mut *lock(&WATCHED)).into_iter().find(|it| it.has_died)?;
        Some(Ending::Died { pid: first.pid, signal: first.last_signal })
    }
}

/// Gives the sender if it says that a signal has killed it. The filter passes no other SIGCHLD.
fn notice_signal(record: &[u8], offsets: &[u16; 2]) -> Option<u32> {
    let ([sender, sending_thread], payload) = parse::plain_tracepoint(record)?;
    let number = |at: u16| Some(u32::from_ne_bytes(*payload.get(at.into()..)?.first_chunk()?));
    let (signal, receiver) = (number(offsets[0])?, number(offsets[1])?);
    // A fault is sent to the thread that made it.
    let pid = if receiver == sending_thread { sender } else { receiver };
    for watched in lock(&WATCHED).iter_mut().filter(|it| it.pid == pid && !it.has_died) {
        watched.last_signal =
            if signal == SIGCHLD as u32 { watched.last_signal } else { signal as u8 };
    }
    (signal == SIGCHLD as u32).then_some(sender)
}
