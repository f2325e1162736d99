//! Finding the kernel's tracing folder, or mounting it where no one else can see it.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use stackwire_protocol::message::TRACING;

use crate::failure::{Result, lock};
use crate::{disk, procfs};

const USUAL_PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// A mount that is attached nowhere. It lasts as long as this descriptor.
static OWN_MOUNT: Mutex<Option<File>> = Mutex::new(None);

/// `path`, with the tracing folder in place of [`TRACING`].
pub fn expand(path: &str) -> Result<String> {
    match path.strip_prefix(TRACING) {
        Some(rest) => Ok(root()? + rest),
        None => Ok(path.into()),
    }
}

fn root() -> Result<String> {
    let mut own = lock(&OWN_MOUNT);
    let folder = match own.take() {
        Some(folder) => folder,
        None => {
            if let Some(place) = USUAL_PLACES
                .into_iter()
                .find(|place| fs::metadata([place, "/events"].concat()).is_ok())
            {
                return Ok(place.into());
            }
            mount_detached()?
        }
    };
    Ok(procfs::path_of(own.insert(folder)))
}

fn mount_detached() -> Result<File> {
    let point = &disk::beside_program(b"tracing")[..];
    disk::make_folder(point);
    // Before Linux 4.1, it is a folder in debugfs.
    let open = |kind: &CStr, inside: &str| -> Result<File> {
        mount(Some(kind), point, Some(kind), MsFlags::empty(), None::<&CStr>)?;
        let folder = disk::open([point, b"/", inside.as_bytes()].concat());
        let _ = umount2(point, MntFlags::MNT_DETACH);
        folder
    };
    let folder = open(c"tracefs", ".").or_else(|_| open(c"debugfs", "tracing"));
    let _ = fs::remove_dir(OsStr::from_bytes(point));
    folder
}
