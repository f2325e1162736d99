//! Keepers: shells that hold files open for us, and that a `killall` of the agent does not reach.

use std::ffi::CString;
use std::fs::File;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::SigSet;
use nix::unistd;

use crate::command::Inherited;
use crate::descendants::KEEPER;
use crate::failure::Result;
use crate::{disk, sys};

/// The keeper runs `script` once the file that this gives is closed, by us or by our death.
///
/// The script finds the agent's file in `$AGENT`, and `subject` in `$SUBJECT`.
pub fn start(script: &[u8], subject: &[u8], input: &File, kept: &[File]) -> Result<File> {
    let text = |parts: &[&[u8]]| CString::new(parts.concat()).unwrap_or_default();
    let argv = [c"sh".into(), c"-c".into(), c"read -r _ <&1; eval \"$KEEP\"".into()];
    let variables = [
        text(&[b"KEEP=", script]),
        text(&[b"SUBJECT=", subject]),
        text(&[b"AGENT=", &disk::program()]),
    ];
    let ((life, lifeline), nowhere) = (disk::pipe()?, disk::open("/")?);
    let Some(keeper) = sys::fork()? else {
        let _ = unistd::setsid();
        let _ = SigSet::empty().thread_set_mask();
        let _ = disk::append(Inherited::OOM_SCORE, b"0");
        let _ = unistd::dup2_stdin(input)
            .and(unistd::dup2_stdout(&life))
            .and(unistd::dup2_stderr(&nowhere));
        kept.iter().for_each(|file| _ = fcntl(file, FcntlArg::F_SETFD(FdFlag::empty())));
        variables.into_iter().for_each(sys::put_env);
        sys::swap_mark(0, Some(KEEPER));
        sys::exec(&argv);
        sys::exit_now(127);
    };
    sys::swap_mark(keeper.as_raw() as u32, Some(KEEPER));
    Ok(lifeline)
}

/// A keeper that runs the agent in another mode. Dropping it has that done, and waits for it.
pub struct Awaited {
    lifeline: Option<File>,
    output: File,
}

impl Awaited {
    pub fn start(mode: &[u8], argument: &[u8], kept: &[File]) -> Result<Self> {
        let ((output, done), script) =
            (disk::pipe()?, [b"exec \"$AGENT\" ", mode, b" \"$SUBJECT\""].concat());
        Ok(Self { lifeline: Some(start(&script, argument, &done, kept)?), output })
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = unistd::read(&self.output, &mut [0]);
    }
}
