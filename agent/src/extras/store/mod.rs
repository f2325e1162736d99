//! A detached capture's spool. What would go to the host goes to files, on a thread of its own.

mod folder;
pub mod place;
mod series;
pub mod session;
mod writer;

use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use stackwire_protocol::extras::Spool;
use stackwire_protocol::message::{Ending, Notice, Process, ToHost};
use stackwire_protocol::wire::Inbox;
use stackwire_stream::spool::{self, End, Entry};

use crate::failure::{Result, lock};
use crate::{clock, disk, procfs, sys};
use folder::Folder;
use writer::Writer;

/// The oldest part is so small a share of the spool.
const PARTS: u64 = 16;
/// Ending a job and writing to a slow card both take their time.
const PATIENCE: u64 = 20 * clock::SECOND;

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    /// Mapped files of the job that may be replaced before they are collected.
    files: Vec<u32>,
    /// The samples that triggers have kept. The stream counts all others.
    shipped: u64,
    end: End,
    is_closed: bool,
}

struct Open {
    spool: &'static Spool,
    thread: sys::Thread,
    made_parents: usize,
}

static OPEN: Mutex<Option<Open>> = Mutex::new(None);
/// Its lock lasts until the agent has cleaned up.
static OWNER: Mutex<Option<File>> = Mutex::new(None);
static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static IS_DUE: Condvar = Condvar::new();
static BACKLOG: AtomicUsize = AtomicUsize::new(0);
/// What the current part may still take.
static PART_ROOM: AtomicUsize = AtomicUsize::new(0);
static IS_DETACHED: AtomicBool = AtomicBool::new(false);

/// Fails with EEXIST if a spool is there already.
pub fn open(spool: &'static Spool) -> Result<()> {
    let (home, store) = (Folder(&spool.folder), spool.store.as_deref().map(Folder));
    let opened = home.make().and_then(|()| {
        let made_parents = store.map_or(Ok(0), Folder::make_with_parents);
        let made_parents = made_parents.inspect_err(|_| home.remove(0))?;
        let started = fill(spool, home, store, made_parents).and_then(|()| {
            *lock(&QUEUE) = Some(Queue::default());
            let writer = Writer::new(spool, home, store);
            Ok(sys::Thread::spawn(128 << 10, move || writer.run())?)
        });
        let thread = started.inspect_err(|_| remove(spool, made_parents))?;
        Ok(Open { spool, thread, made_parents })
    });
    *lock(&OPEN) = Some(opened.inspect_err(|_| session::abandon(spool))?);
    Ok(())
}

fn remove(spool: &Spool, made_parents: usize) {
    spool.store.iter().for_each(|path| Folder(path).remove(made_parents));
    Folder(&spool.folder).remove(0);
}

fn fill(spool: &Spool, home: Folder, store: Option<Folder>, made_parents: usize) -> Result<()> {
    let mut owner = disk::open_to_append(home.path(spool::OWNER).as_bytes(), Some(0o600))?;
    owner.lock()?;
    owner.write_all(std::process::id().to_string().as_bytes())?;
    let boot_id = disk::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    for folder in [home].into_iter().chain(store) {
        folder.append(spool::HEADER, &spool.header)?;
        folder.append(spool::BOOT_ID, &boot_id)?;
        folder.append(spool::TALLY, &[0; writer::TALLY_BYTES])?;
        if made_parents > 0 {
            folder.append(spool::MADE, made_parents.to_string().as_bytes())?;
        }
    }
    *lock(&OWNER) = Some(owner);
    spool.store.iter().try_for_each(|path| home.append(spool::STORE, path.as_bytes()))
}

pub fn detach() -> Result<()> {
    IS_DETACHED.store(lock(&OPEN).is_some(), Relaxed);
    if is_detached() { Ok(()) } else { Err(Errno::EINVAL.into()) }
}

pub fn is_detached() -> bool {
    IS_DETACHED.load(Relaxed)
}

/// Takes a message that is meant for the host, if it is part of the capture.
pub fn takes(message: &[u8]) -> bool {
    if lock(&QUEUE).is_none() {
        return false;
    }
    let mut inbox = Inbox::default();
    inbox.add(message);
    let Ok(Some((ToHost::Notice(notice), _))) = inbox.take() else { return false };
    match notice {
        Notice::Chunk(chunk) => add(Entry::Chunk(chunk), message.len()),
        Notice::Output { stderr, bytes } => add(Entry::Output { stderr, bytes }, message.len()),
        Notice::Killed(killed) => {
            for Process { pid, name } in killed {
                let line =
                    [b"stackwire ended `", &name[..], format!("` (pid {pid}).\n").as_bytes()]
                        .concat();
                add(Entry::Output { stderr: true, bytes: line.into() }, 0);
            }
        }
        Notice::GaveWay { .. } => change(|queue| queue.end.was_memory_short = true),
        Notice::Ended(outcome) => change(|Queue { end, .. }| {
            end.agent_ns = outcome.agent_ns;
            match outcome.ending {
                Ending::Exited(status) => end.exit_status = status,
                Ending::Signalled(signal) => end.signal = Some(signal),
                Ending::Died { signal, .. } => {
                    (end.signal, end.are_processes_gone) = (Some(signal), true)
                }
                ending => end.are_processes_gone = ending == Ending::ProcessesGone,
            }
        }),
        _ => {}
    }
    true
}

fn change(how: impl FnOnce(&mut Queue)) {
    lock(&QUEUE).as_mut().map(how);
}

fn add(entry: Entry, bytes: usize) {
    change(|queue| {
        if matches!(entry, Entry::Chunk(_)) {
            PART_ROOM.store(PART_ROOM.load(Relaxed).saturating_sub(bytes), Relaxed);
        }
        queue.entries.push(entry);
        if BACKLOG.fetch_add(bytes, Relaxed) > writer::WAKE_BYTES {
            IS_DUE.notify_one();
        }
    });
}

pub fn backlog() -> usize {
    BACKLOG.load(Relaxed)
}

pub fn needs_a_new_part() -> bool {
    PART_ROOM.load(Relaxed) == 0
}

/// The next chunk must start a segment.
pub fn start_part(time: u64, samples: u64, state: Vec<stackwire_stream::codec::Chunk>) {
    let max_bytes = super::wanted().spool.as_ref().map_or(0, |spool| spool.max_bytes);
    change(|queue| queue.entries.push(Entry::Start { time, samples: samples + queue.shipped }));
    state.into_iter().for_each(|chunk| add(Entry::State(chunk), 0));
    PART_ROOM.store((max_bytes / PARTS).min(16 << 20) as usize, Relaxed);
}

pub fn note_end(time: u64, samples: u64) {
    change(|queue| (queue.end.time, queue.end.samples) = (time, samples + queue.shipped));
}

pub fn count_shipped(samples: u64) {
    change(|queue| queue.shipped += samples);
}

pub fn keep_file(id: u32) {
    change(|queue| queue.files.push(id));
}

/// Writes all that is left. A capture that was never detached leaves nothing.
pub fn close() {
    let Some(Open { spool, thread, made_parents }) = lock(&OPEN).take() else { return };
    change(|queue| queue.is_closed = true);
    IS_DUE.notify_one();
    thread.join();
    if !is_detached() {
        remove(spool, made_parents);
        session::abandon(spool);
    }
}

pub fn owner(spool: &str, end: bool) -> u32 {
    let path = Folder(spool).path(spool::OWNER);
    let file = disk::open_with(path.as_bytes(), OFlag::O_RDONLY | OFlag::O_NOFOLLOW, 0);
    let is_running = || file.as_ref().is_ok_and(|file| file.try_lock_shared().is_err());
    let pid = disk::read(&path).ok().and_then(|digits| procfs::number(&digits, 10));
    let is_agent = |&pid: &u32| is_running() && procfs::comm(pid) == b"stackwire-agent";
    let Some(pid) = pid.map(|pid| pid as u32).filter(is_agent) else { return 0 };
    if end && kill(Pid::from_raw(pid as i32), Signal::SIGTERM).is_ok() {
        let deadline = clock::monotonic() + PATIENCE;
        while is_running() && clock::monotonic() < deadline {
            clock::sleep_ms(20);
        }
    }
    if is_running() { pid } else { 0 }
}
