//! The files that processes have mapped, held open so that the host gets the very file that ran,
//! even if it is deleted or replaced meanwhile, or lives in a container.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use stackwire_stream::elf;
use stackwire_stream::record::MappedFile;

use crate::failure::{Result, lock};
use crate::procfs::{self, Area, FileId};

/// Descriptors left free for reading `/proc`. Beyond that, files are reopened when asked for.
const SPARE_DESCRIPTORS: u64 = 24;
const MAX_KERNEL_IMAGE: u64 = 1 << 20;
const KERNEL_IMAGES: [&[u8]; 3] = [b"[vdso]", b"[sigpage]", b"[vectors]"];

/// A file's id is its index.
static FILES: Mutex<Vec<Arc<Entry>>> = Mutex::new(Vec::new());

struct Entry {
    mapped_as: Option<FileId>,
    size: u64,
    content: Content,
}

enum Content {
    File {
        held: Option<File>,
        path: Vec<u8>,
        version: Version,
    },
    /// Code that the kernel maps. A 64-bit kernel has a second set for 32-bit tasks.
    Kernel {
        name: &'static [u8],
        low: bool,
        bytes: Vec<u8>,
    },
}

/// Tells a file from its replacement, and from itself once overwritten.
type Version = [u64; 5];

fn version(file: &Metadata) -> Version {
    [file.dev(), file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64]
}

/// The id of the area's file. `announce` hears of a file the first time.
pub fn identify(area: &Area, announce: &mut dyn FnMut(MappedFile)) -> Option<u32> {
    let found = match KERNEL_IMAGES.into_iter().find(|&name| name == area.path) {
        Some(name) => kernel_image(area, name)?,
        None if area.path.starts_with(b"/") && area.path != b"//anon" => file(area)?,
        None => return None,
    };
    let entry = match found {
        Found::Known(id) => return Some(id),
        Found::New(entry) => Arc::new(entry),
    };
    let layout = elf::layout(&|offset, len| entry.read(offset, len).unwrap_or_default());
    let mut files = lock(&FILES);
    let id = files.len() as u32;
    announce(MappedFile { id, size: entry.size, layout });
    files.push(entry);
    Some(id)
}

enum Found {
    Known(u32),
    New(Entry),
}

fn find(matches: &dyn Fn(&Entry) -> bool) -> Option<Found> {
    lock(&FILES).iter().rposition(|entry| matches(entry)).map(|id| Found::Known(id as u32))
}

fn file(area: &Area) -> Option<Found> {
    let unchanged = |entry: &Entry| match &entry.content {
        Content::File { held: Some(file), version: then, .. }
            if area.file_id.is_some() && entry.mapped_as == area.file_id =>
        {
            file.metadata().is_ok_and(|now| version(&now) == *then)
        }
        _ => false,
    };
    if let Some(known) = find(&unchanged) {
        return Some(known);
    }
    let (path, metadata) = locate(area)?;
    let now = version(&metadata);
    find(&|entry| matches!(entry.content, Content::File { version, .. } if version == now)).or_else(
        || {
            let file = File::open(OsStr::from_bytes(&path)).ok()?;
            let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
            let held = (file.as_raw_fd() as u64 + SPARE_DESCRIPTORS < limit).then_some(file);
            let content = Content::File { held, path, version: now };
            Some(Found::New(Entry { mapped_as: area.file_id, size: metadata.size(), content }))
        },
    )
}

/// A path at which we see the file that the process has mapped.
fn locate(area: &Area) -> Option<(Vec<u8>, Metadata)> {
    let in_proc = |rest: &str| procfs::path(area.pid, rest).into_bytes();
    let range = format!("map_files/{:x}-{:x}", area.start, area.start + area.len);
    let mut candidates = [
        (area.path.to_vec(), false),
        ([&in_proc("root"), area.path].concat(), false),
        (in_proc(&range), true),
        (in_proc("exe"), true),
    ];
    if area.file_id.is_none() {
        // With no inode to check, trust first what is closest to the process.
        candidates.reverse();
    }
    candidates.into_iter().find_map(|(path, is_link)| {
        let name = OsStr::from_bytes(&path);
        // Opening a device could have side effects.
        let metadata = fs::metadata(name).ok().filter(Metadata::is_file)?;
        let is_same = match area.file_id {
            // Overlay file systems report another device, so only the inode is compared.
            Some(mapped) => mapped.inode == metadata.ino(),
            None if is_link => {
                let target = fs::read_link(name).ok()?.into_os_string().into_encoded_bytes();
                target.ends_with(area.path)
                    || target.ends_with(&[area.path, b" (deleted)"].concat())
            }
            None => true,
        };
        is_same.then_some((path, metadata))
    })
}

fn kernel_image(area: &Area, name: &'static [u8]) -> Option<Found> {
    let is_low = |area: &Area| area.start <= u32::MAX.into();
    let low = is_low(area);
    let is_same = |entry: &Entry| matches!(entry.content, Content::Kernel { name: n, low: l, .. } if (n, l) == (name, low));
    find(&is_same).or_else(|| {
        let copy = |area: &Area| {
            let memory = File::open(procfs::path(area.pid, "mem")).ok()?;
            let bytes = read_at(&memory, area.start, area.len.min(MAX_KERNEL_IMAGE) as usize).ok();
            bytes.filter(|bytes| !bytes.is_empty())
        };
        // Our own copy needs no permission, and cannot exit under us.
        let mut own = None;
        procfs::executable_areas(std::process::id(), &mut |ours| {
            if ours.path == name && is_low(&ours) == low {
                own = crate::sys::copy_vectors(&ours).or_else(|| copy(&ours));
            }
        });
        let bytes = own.or_else(|| copy(area))?;
        let size = bytes.len() as u64;
        Some(Found::New(Entry {
            mapped_as: None,
            size,
            content: Content::Kernel { name, low, bytes },
        }))
    })
}

impl Entry {
    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let (held, path, then) = match &self.content {
            Content::Kernel { bytes, .. } => return Ok(elf::slice_at(bytes, offset, len)),
            Content::File { held, path, version } => (held, path, version),
        };
        let reopened;
        let file = match held {
            Some(file) => file,
            None => {
                reopened = File::open(OsStr::from_bytes(path))?;
                &reopened
            }
        };
        if version(&file.metadata()?) != *then {
            return Err(Errno::ESTALE.into());
        }
        read_at(file, offset, len)
    }
}

fn entry(id: u32) -> Result<Arc<Entry>> {
    Ok(lock(&FILES).get(id as usize).ok_or(Errno::ENOENT)?.clone())
}

pub fn read(id: u32, offset: u64, len: usize) -> Result<Vec<u8>> {
    entry(id)?.read(offset, len)
}

pub fn content_hash(id: u32) -> Result<u64> {
    let entry = entry(id)?;
    let hash =
        elf::content_hash(&|offset, len| entry.read(offset, len).unwrap_or_default(), entry.size);
    entry.read(0, 0).map(|_| hash)
}

/// `len` bytes, unless the file ends first. Files in `/proc` give them a page at a time.
pub fn read_at(file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let mut filled = 0;
    while filled < len {
        match file.read_at(&mut bytes[filled..], offset + filled as u64)? {
            0 => break,
            count => filled += count,
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}
