//! A command's surroundings: its environment, its folder, its user, and the file that it runs.

use std::ffi::{CString, OsStr};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{self, Gid, Uid};

use crate::failure::Result;
use crate::scratch::Scratch;
use crate::{disk, sys};

/// In the child, just before its `exec`.
pub fn enter() -> nix::Result<()> {
    let launch = &super::wanted().launch;
    launch.env.iter().for_each(|it| sys::put_env(CString::new(&it[..]).unwrap_or_default()));
    launch.cwd.iter().try_for_each(|folder| unistd::chdir(&folder[..]))?;
    let Some(user) = &launch.user else { return Ok(()) };
    unistd::setgroups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))?;
    unistd::setgid(Gid::from_raw(user.gid))?;
    unistd::setuid(Uid::from_raw(user.uid))
}

pub fn locate(program: &[u8], folder: &[u8]) -> Result<Vec<u8>> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let folders = match program {
        [b'/', ..] => vec![&b""[..]],
        // The command's folder exists only if something was pushed.
        _ if program.contains(&b'/') => vec![folder, b"."],
        _ => search.as_bytes().split(|&byte| byte == b':').collect(),
    };
    let paths = folders.into_iter().map(|folder| [folder, b"/", program].concat());
    let mut files = paths
        .filter(|path| std::fs::metadata(OsStr::from_bytes(path)).is_ok_and(|it| it.is_file()));
    let file = disk::open_with(&files.next().ok_or(Errno::ENOENT)?, OFlag::O_PATH, 0)?;
    let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    Ok(path.into_os_string().into_encoded_bytes())
}

/// Beside the agent's folder, which only its own user may enter.
pub fn lend(library: &[u8], scratch: &Scratch) -> Result<Vec<u8>> {
    let folder = disk::beside_program(b"");
    let name = format!("-{}-libstackwire-heap.so", std::process::id());
    let path = [folder.strip_suffix(b"/").unwrap_or(&folder), name.as_bytes()].concat();
    let mut file = disk::open_with(&path, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0)?;
    scratch.remember_file(&path);
    file.write_all(library)?;
    fchmod(&file, Mode::from_bits_truncate(0o755))?;
    Ok(path)
}
