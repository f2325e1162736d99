//! What one run leaves beside the agent while it lasts: pushed files, and how to undo its settings.
//!
//! Each run locks its journal. The next run cleans up after any whose journal is no longer locked.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use crate::failure::Result;

const JOURNAL: &str = "undo";
const FOLDER: &str = "job";
/// In the journal, it stands in place of a setting's path, and the FIFO's path follows.
const FIFO: &str = "@fifo";
/// The same for a command, whose [`identity`] follows.
const COMMAND: &str = "@command";

pub struct Scratch {
    journal_path: PathBuf,
    journal: File,
}

impl Scratch {
    pub fn claim() -> Result<Self> {
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let home = program.parent().ok_or(Errno::ENOENT)?;
        for entry in fs::read_dir(home)?.flatten() {
            if let Some(abandoned) = Self::abandoned(entry.path()) {
                abandoned.undo(true);
                abandoned.remove();
            }
        }
        // It takes its name only once it is locked, or another run could take it for abandoned.
        let unlocked = home.join(std::process::id().to_string());
        let journal = File::options().append(true).create(true).mode(0o600).open(&unlocked)?;
        let _ = journal.lock();
        let journal_path = unlocked.with_extension(JOURNAL);
        fs::rename(unlocked, &journal_path)?;
        Ok(Self { journal_path, journal })
    }

    fn abandoned(journal_path: PathBuf) -> Option<Self> {
        journal_path.extension().filter(|&extension| extension == JOURNAL)?;
        // Under sudo, a journal that the user wrote must not be carried out as root.
        let found = fs::symlink_metadata(&journal_path).ok()?;
        if !found.is_file() || found.uid() != nix::unistd::geteuid().as_raw() {
            return None;
        }
        let journal = File::open(&journal_path).ok()?;
        journal.try_lock().ok()?;
        Some(Self { journal_path, journal })
    }

    pub fn folder(&self) -> PathBuf {
        self.journal_path.with_extension(FOLDER)
    }

    pub fn push(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let _ = fs::create_dir(self.folder());
        let path = self.folder().join(name);
        Ok(File::options().append(true).create(true).mode(0o755).open(path)?.write_all(bytes)?)
    }

    /// The undoing is written down first, so a crash in between loses nothing.
    pub fn set(&self, path: &str, value: &str, undo: &str) -> Result<()> {
        (&self.journal).write_all([path, "\0", undo, "\0"].concat().as_bytes())?;
        write_setting(path, value)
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

    /// So that the next run can end it, if both of our processes are killed.
    pub fn remember_command(&self, pid: u32) {
        let _ =
            (&self.journal).write_all([COMMAND, "\0", &identity(pid), "\0"].concat().as_bytes());
    }

    pub fn undo(&self, kills_command: bool) {
        let mut entries = String::new();
        let _ =
            File::open(&self.journal_path).and_then(|mut file| file.read_to_string(&mut entries));
        let mut last_first = entries.split_terminator('\0').rev();
        while let (Some(undo), Some(path)) = (last_first.next(), last_first.next()) {
            if path == COMMAND {
                let pid = undo.split(' ').next().and_then(|pid| pid.parse().ok());
                if let Some(pid @ 2..) = pid.filter(|&pid| kills_command && identity(pid) == undo) {
                    let _ = kill(Pid::from_raw(-(pid as i32)), Signal::SIGKILL);
                }
                continue;
            } else if path == FIFO {
                let _ = is_fifo(undo) && fs::remove_file(undo).is_ok();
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
        let _ = fs::remove_dir_all(self.folder());
        let _ = fs::remove_file(&self.journal_path);
    }
}

fn identity(pid: u32) -> String {
    format!("{pid} {}", crate::procfs::start_time(pid).unwrap_or(0))
}

fn is_fifo(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_fifo())
}

/// It appends, because truncating `kprobe_events` would remove everyone's probes.
fn write_setting(path: &str, value: &str) -> Result<()> {
    Ok(File::options()
        .append(true)
        .open(crate::tracefs::expand(path)?)?
        .write_all(value.as_bytes())?)
}
