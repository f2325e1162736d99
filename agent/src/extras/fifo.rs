//! FIFOs that never kill or block their writers, however we end.
//!
//! A FIFO that loses its last reader does both. So each has a [keeper](super::keeper) that holds it
//! open. Once we let go or die, the keeper removes the FIFO, throws away what is still written, and
//! exits when the last writer has closed it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{self, Pid};
use stackwire_protocol::message::MARKS_FIFO;

use crate::descendants::KEEPER;
use crate::failure::{Result, lock};
use crate::scratch::{Scratch, is_fifo};
use crate::{disk, procfs, sys};

/// So that a writer does not wait even while we get no CPU for some seconds.
const PIPE_BYTES: i32 = 1 << 20;

struct Open {
    /// None if it is not ours to remove.
    made: Option<String>,
    /// Its lock keeps other recordings away.
    _fifo: File,
    /// The keeper waits until this closes.
    _lifeline: File,
}

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

/// Fails with EBUSY if another recording has it.
pub fn make(path: &str, scratch: &Scratch) -> Result<()> {
    let is_of_marks = path.ends_with(MARKS_FIFO);
    let is_ours = is_of_marks || !is_fifo(path);
    if is_ours {
        scratch.remember_fifo(path)?;
    }
    if !is_fifo(path) {
        // A shell's `>` makes a file there if it comes just as a recording ends.
        let _ = is_of_marks && fs::remove_file(path).is_ok();
        unistd::mkfifo(path, Mode::S_IRWXU)?;
    }
    let open = || disk::open_with(path.as_bytes(), OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW, 0);
    let (fifo, for_keeper) = (open()?, open()?);
    fifo.try_lock().map_err(|_| Errno::EBUSY)?;
    let _ = fcntl(&fifo, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    dismiss_earlier_keepers(&fifo)?;
    let made = is_ours.then(|| path.to_owned());
    fcntl(&for_keeper, FcntlArg::F_SETFL(OFlag::empty()))?;
    let subject = if is_ours { path } else { "" }.as_bytes();
    let _lifeline = super::keeper::start(include_bytes!("fifo.sh"), subject, &for_keeper, &[])?;
    if is_ours {
        fchmod(&fifo, Mode::from_bits_truncate(0o622))?;
    }
    lock(&OPEN).push(Open { made, _fifo: fifo, _lifeline });
    Ok(())
}

/// Nobody reads them from here on, so their keepers take over.
pub fn close_all() {
    for open in std::mem::take(&mut *lock(&OPEN)) {
        open.made.iter().filter(|path| is_fifo(path)).for_each(|path| _ = fs::remove_file(path));
    }
}

/// Those of a FIFO that stays may still be reading it.
fn dismiss_earlier_keepers(fifo: &File) -> Result<()> {
    let own = fifo.metadata()?;
    for pid in
        procfs::processes().into_iter().filter(|&pid| sys::swap_mark(pid, None) == KEEPER.into())
    {
        if fs::metadata(procfs::path(pid, "fd/0"))
            .is_ok_and(|it| (it.dev(), it.ino()) == (own.dev(), own.ino()))
        {
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }
    Ok(())
}
