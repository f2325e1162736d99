//! What one run leaves beside the agent while it lasts: pushed files, and how to undo its settings.
//!
//! Each run locks its journal. The next run cleans up after any whose journal is no longer locked.

use crate::disk;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use stackwire_protocol::message::Sharing;

use crate::failure::Result;
use crate::{procfs, sys};

const JOURNAL: &str = ".undo";
const FOLDER: &str = ".job";
/// In the journal, it stands in place of a setting's path, and the FIFO's path follows.
const FIFO: &str = "@fifo";
/// The same for a file that we have made.
const FILE: &str = "@file";
/// The same for a command, whose mark follows.
const COMMAND: &str = "@command";

pub struct Scratch {
    journal_path: Vec<u8>,
    journal: File,
    /// The settings that we share with other agents. Each holds a shared lock on the file.
    held: RefCell<Vec<File>>,
}

impl Scratch {
    pub fn claim() -> Result<Self> {
        for entry in fs::read_dir(OsStr::from_bytes(&disk::beside_program(b"")))?.flatten() {
            if let Some(abandoned) =
                Self::abandoned(disk::beside_program(entry.file_name().as_bytes()))
            {
                abandoned.undo(true);
                abandoned.remove();
            }
        }
        // It takes its name only once it is locked, or another run could take it for abandoned.
        let unlocked = disk::beside_program(std::process::id().to_string().as_bytes());
        let journal = disk::open_to_append(&unlocked, Some(0o600))?;
        let _ = journal.lock();
        let journal_path = [&unlocked, JOURNAL.as_bytes()].concat();
        fs::rename(OsStr::from_bytes(&unlocked), OsStr::from_bytes(&journal_path))?;
        Ok(Self { journal_path, journal, held: RefCell::default() })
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
        Some(Self { journal_path, journal, held: RefCell::default() })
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

    pub fn make_fifo(&self, path: &str) -> Result<()> {
        if is_fifo(path) {
            return Ok(());
        }
        let usual = umask(Mode::empty());
        let made = nix::unistd::mkfifo(path, Mode::from_bits_truncate(0o622));
        umask(usual);
        made?;
        Ok((&self.journal).write_all([FIFO, "\0", path, "\0"].concat().as_bytes())?)
    }

    #[cfg(feature = "extras")]
    pub fn remember_file(&self, path: &[u8]) {
        let _ = (&self.journal).write_all(&[FILE.as_bytes(), b"\0", path, b"\0"].concat());
    }

    /// So that the next run can end it and all that it starts, if both of our processes are killed.
    pub fn remember_command(&self, pid: u32) {
        let start = procfs::start_time(pid).unwrap_or(0) as u32;
        let mark = (start.wrapping_mul(0x9e37_79b9) ^ pid) >> 2 | 1 << 30;
        sys::swap_mark(pid, Some(mark));
        let _ = (&self.journal).write_all(format!("{COMMAND}\0{mark}\0").as_bytes());
    }

    pub fn undo(&self, kills_command: bool) {
        self.held.take();
        let entries = String::from_utf8(disk::read(&self.journal_path).unwrap_or_default())
            .unwrap_or_default();
        let mut last_first = entries.split_terminator('\0').rev();
        while let (Some(undo), Some(path)) = (last_first.next(), last_first.next()) {
            if path == COMMAND {
                if let (Some(mark), true) = (procfs::number(undo.as_bytes(), 10), kills_command) {
                    kill_marked(mark);
                }
                continue;
            } else if path == FIFO || path == FILE {
                let _ = (path == FILE || is_fifo(undo)) && fs::remove_file(undo).is_ok();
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
fn kill_marked(mark: u64) {
    for _ in 0..3 {
        for pid in procfs::processes() {
            if pid != std::process::id() && sys::swap_mark(pid, None) == mark {
                let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
            }
        }
    }
}

fn is_fifo(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_fifo())
}

/// It appends, because truncating `kprobe_events` would remove everyone's probes.
fn write_setting(path: &str, value: &str) -> Result<()> {
    disk::append(crate::tracefs::expand(path)?, value.as_bytes())
}
