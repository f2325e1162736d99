//! What one run leaves beside the agent while it lasts: pushed files, and how to undo its settings.
//!
//! Each run locks its journal. The next run cleans up after any whose journal is no longer locked.

use crate::disk;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use stackwire_protocol::message::{MARKS_FIFO, Process, Sharing};

use crate::failure::Result;
use crate::{descendants, procfs, sys, text};

const JOURNAL: &str = ".undo";
const FOLDER: &str = ".job";
/// In the journal, it stands in place of a setting's path, and the FIFO's path follows.
const FIFO: &str = "@fifo";
/// The same for a folder that we have made.
const MADE: &str = "@folder";
/// The same for a command, whose mark follows.
const COMMAND: &str = "@command";
/// How include/stackwire-marks.h starts a ring whose marks are wanted.
const LISTENING_RING: &[u8] = b"SWM1\x01";

pub struct Scratch {
    journal_path: Vec<u8>,
    journal: File,
    /// The settings that we share with other agents. Each holds a shared lock on the file.
    held: RefCell<Vec<File>>,
    /// What earlier runs had left running.
    pub killed: RefCell<Vec<Process>>,
}

impl Scratch {
    pub fn claim() -> Result<Self> {
        let mut killed = Vec::new();
        for entry in fs::read_dir(OsStr::from_bytes(&disk::beside_program(b"")))?.flatten() {
            if let Some(abandoned) =
                Self::abandoned(disk::beside_program(entry.file_name().as_bytes()))
            {
                abandoned.undo(Some(&mut killed));
                abandoned.remove();
            }
        }
        // It takes its name only once it is locked, or another run could take it for abandoned.
        let unlocked = disk::beside_program(text::decimal(std::process::id()).as_bytes());
        let journal = disk::open_to_append(&unlocked, Some(0o600))?;
        let _ = journal.lock();
        let journal_path = [&unlocked, JOURNAL.as_bytes()].concat();
        fs::rename(OsStr::from_bytes(&unlocked), OsStr::from_bytes(&journal_path))?;
        Ok(Self { journal_path, journal, held: RefCell::default(), killed: killed.into() })
    }

    fn abandoned(journal_path: Vec<u8>) -> Option<Self> {
        journal_path.strip_suffix(JOURNAL.as_bytes())?;
        // Under sudo, a journal that the user wrote must not be carried out as root.
        let found = fs::symlink_metadata(OsStr::from_bytes(&journal_path)).ok()?;
        if !found.is_file() || found.uid() != nix::unistd::geteuid().as_raw() {
            return None;
        }
        let journal = disk::open(&journal_path).ok()?;
        journal.try_lock().ok()?;
        Some(Self { journal_path, journal, held: RefCell::default(), killed: RefCell::default() })
    }

    pub fn folder(&self) -> Vec<u8> {
        [&self.journal_path[..self.journal_path.len() - JOURNAL.len()], FOLDER.as_bytes()].concat()
    }

    pub fn push(&self, name: &str, bytes: &[u8]) -> Result<()> {
        disk::make_folder(&self.folder());
        let path = [&self.folder()[..], b"/", name.as_bytes()].concat();
        Ok(disk::open_to_append(&path, Some(0o755))?.write_all(bytes)?)
    }

    /// The undoing is written down first, so a crash in between loses nothing.
    pub fn set(&self, path: &str, value: &str, undo: &str, sharing: Sharing) -> Result<()> {
        let lock = disk::open(path).ok().filter(|_| sharing != Sharing::Alone);
        if let Some(lock) = &lock {
            if sharing == Sharing::IfHeld && lock.try_lock().is_ok() {
                return Ok(());
            }
            lock.lock_shared()?;
        }
        (&self.journal).write_all([path, "\0", undo, "\0"].concat().as_bytes())?;
        write_setting(path, value)?;
        if let Some(lock) = lock {
            self.held.borrow_mut().push(lock);
        }
        Ok(())
    }

    pub fn remember_fifo(&self, path: &str) -> Result<()> {
        Ok((&self.journal).write_all([FIFO, "\0", path, "\0"].concat().as_bytes())?)
    }

    pub fn remember_folder(&self, path: &[u8]) {
        let _ = (&self.journal).write_all(&[MADE.as_bytes(), b"\0", path, b"\0"].concat());
    }

    /// So that the next run can end it and all that it starts, if both of our processes are killed.
    pub fn remember_command(&self, pid: u32) {
        let start = procfs::stat(pid).map_or(0, |stat| stat[procfs::field::START]) as u32;
        let mark = (start.wrapping_mul(0x9e37_79b9) ^ pid) >> 2 | 1 << 30;
        sys::swap_mark(pid, Some(mark));
        let _ = (&self.journal)
            .write_all([COMMAND, "\0", &text::decimal(mark), "\0"].concat().as_bytes());
    }

    /// With `killed`, it also ends the command, and notes there whom it has ended.
    pub fn undo(&self, mut killed: Option<&mut Vec<Process>>) {
        self.held.take();
        let entries = disk::read(&self.journal_path).unwrap_or_default();
        let words = entries.strip_suffix(b"\0").unwrap_or(&entries).rsplit(|&byte| byte == 0);
        let mut last_first = words.map(|word| str::from_utf8(word).unwrap_or_default());
        while let (Some(undo), Some(path)) = (last_first.next(), last_first.next()) {
            if path == COMMAND {
                if let (Some(mark), Some(killed)) =
                    (procfs::number(undo.as_bytes(), 10), &mut killed)
                {
                    kill_marked(mark, killed);
                }
                continue;
            } else if path == FIFO {
                remove_fifo(undo);
                continue;
            } else if path == MADE {
                let _ = fs::remove_dir_all(OsStr::new(undo));
                continue;
            }
            let lock = disk::open(path);
            if lock.as_ref().is_ok_and(|lock| lock.try_lock().is_err()) {
                continue;
            }
            // A probe stays busy until the kernel has finished closing a dead agent's events.
            for _ in 0..200 {
                match write_setting(path, undo) {
                    Err(error) if error.is(Errno::EBUSY) => crate::clock::sleep_ms(25),
                    _ => break,
                }
            }
        }
    }

    pub fn remove(self) {
        let _ = fs::remove_dir_all(OsStr::from_bytes(&self.folder()));
        let _ = fs::remove_file(OsStr::from_bytes(&self.journal_path));
    }
}

/// One may fork while we look, so it takes a few passes.
fn kill_marked(mark: u64, killed: &mut Vec<Process>) {
    for _ in 0..3 {
        for pid in procfs::processes() {
            if pid != std::process::id() && sys::swap_mark(pid, None) == mark {
                descendants::note(pid, killed);
                let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
            }
        }
    }
}

/// Unless another recording has it by now. With that of the marks, their rings stop listening.
fn remove_fifo(path: &str) -> Option<()> {
    if is_fifo(path) {
        disk::open_with(path.as_bytes(), OFlag::O_NONBLOCK, 0).ok()?.try_lock().ok()?;
        fs::remove_file(path).ok()?;
    }
    for entry in fs::read_dir(OsStr::new(path.strip_suffix(MARKS_FIFO)?)).ok()?.flatten() {
        let (path, ring) = (path.as_bytes(), entry.path().into_os_string().into_encoded_bytes());
        let flags = OFlag::O_RDWR | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        if ring.strip_prefix(path).is_some_and(|user| user.starts_with(b"-"))
            && let Ok(ring) = disk::open_with(&ring, flags, 0)
            && crate::files::read_at(&ring, 0, 5).is_ok_and(|head| head == LISTENING_RING)
        {
            let _ = ring.write_at(&[0], 4);
        }
    }
    Some(())
}

pub fn is_fifo(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_fifo())
}

/// It appends, because truncating `kprobe_events` would remove everyone's probes.
fn write_setting(path: &str, value: &str) -> Result<()> {
    disk::append(crate::tracefs::expand(path)?, value.as_bytes())
}
