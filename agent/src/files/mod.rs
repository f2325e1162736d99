//! The files that processes have mapped, so that the host gets the very file that ran.

mod kept;

use crate::disk;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use stackwire_stream::elf;
use stackwire_stream::record::MappedFile;

use crate::clock;
use crate::failure::{Result, lock};
use crate::procfs::{self, Area};
use kept::Kept;

const MAX_KERNEL_IMAGE: u64 = 1 << 20;
const KERNEL_IMAGES: [&[u8]; 3] = [b"[vdso]", b"[sigpage]", b"[vectors]"];
/// A file's times come from a clock that is up to a tick behind.
const TICK: u64 = 10 * clock::MILLISECOND;

static FILES: Mutex<Files> =
    Mutex::new(Files { all: Vec::new(), room: 0, began: 0, root_device: 0 });

struct Files {
    /// A file's id is its index.
    all: Vec<Entry>,
    /// What copies may still take.
    room: u64,
    /// In Unix time.
    began: u64,
    root_device: u64,
}

enum Entry {
    File {
        kept: Kept,
        build_id: Vec<u8>,
    },
    /// Code that the kernel maps. A 64-bit kernel has a second set for 32-bit tasks.
    Kernel {
        name: &'static [u8],
        low: bool,
        bytes: Arc<Vec<u8>>,
    },
    /// A file that its process goes on writing.
    Growing(Arc<File>),
}

#[derive(Clone)]
enum Contents {
    File(Arc<File>),
    Bytes(Arc<Vec<u8>>),
}

impl Contents {
    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        match self {
            Self::File(file) => read_at(file, offset, len),
            Self::Bytes(bytes) => Ok(elf::slice_at(bytes, offset, len)),
        }
    }

    fn layout(&self) -> Option<elf::Layout> {
        elf::layout(&|offset, len| self.read(offset, len).unwrap_or_default())
    }
}

pub fn begin(copy_bytes: u64) {
    let mut files = lock(&FILES);
    (files.room, files.began) = (copy_bytes, clock::unix().saturating_sub(TICK));
    files.root_device = fs::metadata("/").map_or(0, |root| root.dev());
}

/// The id of the area's file, and what the host needs to know if it is new.
pub fn identify(area: &Area) -> Option<(u32, Option<MappedFile>)> {
    let mut files = lock(&FILES);
    let (id, news) = match KERNEL_IMAGES.into_iter().find(|&name| name == area.path) {
        Some(name) => files.kernel_image(area, name)?,
        None if area.path.starts_with(b"/") && area.path != b"//anon" => files.file(area)?,
        None => return None,
    };
    Some((id as u32, news.map(|(size, layout)| MappedFile { id: id as u32, size, layout })))
}

/// Gives its id.
pub fn add_growing(file: Arc<File>) -> u32 {
    let all = &mut lock(&FILES).all;
    all.push(Entry::Growing(file));
    all.len() as u32 - 1
}

/// An id, with the size and the layout of a file that is new.
type Identified = Option<(usize, Option<(u64, Option<elf::Layout>)>)>;

impl Files {
    fn file(&mut self, area: &Area) -> Identified {
        let (path, metadata) = kept::locate(area)?;
        let version = kept::version(&metadata);
        for (id, entry) in self.all.iter_mut().enumerate().rev() {
            if let Entry::File { kept, .. } = entry
                && kept.version == version
            {
                kept.add_user(area, path, self.root_device);
                return Some((id, None));
            }
        }
        let mut kept = Kept::new(version);
        kept.add_user(area, path, self.root_device);
        let layout = kept.open().ok()?.layout();
        let build_id = layout.as_ref().map(|layout| layout.build_id.to_vec()).unwrap_or_default();
        // What the job has just written, it may delete as soon as it has run. It is still in memory.
        if metadata.ctime() as u64 * clock::SECOND + metadata.ctime_nsec() as u64 >= self.began {
            match self.copy_of(&build_id, metadata.size()) {
                Some(bytes) => kept.contents = Some(bytes),
                None => kept.copy(&mut self.room),
            }
        }
        self.all.push(Entry::File { kept, build_id });
        Some((self.all.len() - 1, Some((metadata.size(), layout))))
    }

    fn copy_of(&self, wanted: &[u8], size: u64) -> Option<Contents> {
        self.all.iter().rev().find_map(|entry| match entry {
            Entry::File { kept: Kept { contents: Some(Contents::Bytes(bytes)), .. }, build_id }
                if !wanted.is_empty() && build_id == wanted && bytes.len() as u64 == size =>
            {
                Some(Contents::Bytes(bytes.clone()))
            }
            _ => None,
        })
    }

    fn kernel_image(&mut self, area: &Area, name: &'static [u8]) -> Identified {
        let is_low = |area: &Area| area.start <= u32::MAX.into();
        let low = is_low(area);
        let is_same = |entry: &Entry| matches!(*entry, Entry::Kernel { name: n, low: l, .. } if (n, l) == (name, low));
        if let Some(id) = self.all.iter().position(is_same) {
            return Some((id, None));
        }
        let copy = |area: &Area| {
            let memory = disk::open(procfs::path(area.pid, "mem")).ok()?;
            let bytes = read_at(&memory, area.start, area.len.min(MAX_KERNEL_IMAGE) as usize).ok();
            bytes.filter(|bytes| !bytes.is_empty())
        };
        // Our own copy needs no permission, and cannot exit under us.
        let mut own = None;
        procfs::executable_areas(std::process::id(), &mut |ours| {
            if ours.path == name && is_low(&ours) == low {
                own = crate::sys::copy_vectors(ours.start, ours.len).or_else(|| copy(&ours));
            }
        });
        let bytes = Arc::new(own.or_else(|| copy(area))?);
        let news = (bytes.len() as u64, Contents::Bytes(bytes.clone()).layout());
        self.all.push(Entry::Kernel { name, low, bytes });
        Some((self.all.len() - 1, Some(news)))
    }

    fn for_each(&mut self, visit: &mut dyn FnMut(&mut Kept, &mut u64)) {
        for entry in &mut self.all {
            if let Entry::File { kept, .. } = entry {
                visit(kept, &mut self.room);
            }
        }
    }
}

/// `pid` has lost its mappings, or with None, any process may have.
pub fn let_go(pid: Option<u32>) {
    lock(&FILES).for_each(&mut |kept, room| kept.remove_user(pid, room));
}

/// Call it now and then.
pub fn look_after() {
    lock(&FILES).for_each(&mut Kept::look_after);
}

/// Makes no more either. Says whether there were any. It does not wait for an errand that has them.
pub fn drop_copies() -> bool {
    let Ok(mut files) = FILES.try_lock() else { return false };
    let mut any = false;
    files.for_each(&mut |kept, room| {
        any |= kept.contents.take_if(|contents| matches!(contents, Contents::Bytes(_))).is_some();
        *room = 0;
    });
    any
}

/// With its size.
fn open(id: u32) -> Result<(Contents, u64)> {
    match lock(&FILES).all.get(id as usize).ok_or(Errno::ENOENT)? {
        Entry::File { kept, .. } => Ok((kept.open()?, kept.version[2])),
        Entry::Kernel { bytes, .. } => Ok((Contents::Bytes(bytes.clone()), bytes.len() as u64)),
        Entry::Growing(file) => Ok((Contents::File(file.clone()), 0)),
    }
}

pub fn read(id: u32, offset: u64, len: usize) -> Result<Vec<u8>> {
    open(id)?.0.read(offset, len)
}

pub fn size(id: u32) -> Result<u64> {
    Ok(open(id)?.1)
}

/// Those that we still have, and that a later agent would not find.
pub fn replaced() -> Vec<u32> {
    let is_replaced = |entry: &Entry| matches!(entry, Entry::File { kept, .. } if kept.contents.is_some() && !kept.is_at_its_path());
    lock(&FILES).all.iter().zip(0..).filter(|it| is_replaced(it.0)).map(|it| it.1).collect()
}

pub fn content_hash(id: u32) -> Result<u64> {
    let (contents, size) = open(id)?;
    let hash =
        elf::content_hash(&|offset, len| contents.read(offset, len).unwrap_or_default(), size);
    open(id).map(|_| hash)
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
