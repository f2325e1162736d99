//! A process's memory and its layout, while no other agent changes its code.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use stackwire_stream::elf;

use crate::failure::Result;
use crate::procfs::{self, field};
use crate::ring::page_size;
use crate::{disk, files, sys};

/// What the heap and the main stack are left to grow into.
const ROOM_TO_GROW: u64 = 64 << 20;

pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// It is private, and can be run but not written.
    pub is_code: bool,
    pub path: Vec<u8>,
}

pub struct Process {
    pub pid: u32,
    memory: File,
    pub regions: Vec<Region>,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let tid =
            if procfs::is_alive(pid) { pid } else { procfs::threads(pid).pop().unwrap_or(pid) };
        let memory = disk::open_with(procfs::path(tid, "mem").as_bytes(), OFlag::O_RDWR, 0)?;
        let (_, mut regions) = (memory.lock(), Vec::new());
        procfs::areas(pid, &mut |area, permissions| {
            let (start, end, is_code) = (area.start, area.start + area.len, permissions == b"r-xp");
            regions.push(Region {
                start,
                end,
                offset: area.offset,
                is_code,
                path: area.path.into(),
            });
        });
        Ok(Self { pid, memory, regions })
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        files::read_at(&self.memory, address, len).unwrap_or_default()
    }

    pub fn words(&self, address: u64, count: usize) -> Vec<u32> {
        self.read(address, 4 * count)
            .as_chunks()
            .0
            .iter()
            .map(|it| u32::from_le_bytes(*it))
            .collect()
    }

    /// For what no thread runs.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.memory.write_all_at(bytes, address)?)
    }

    /// Replaces 2 or 4 bytes at each address, if they are still the old ones. It writes whole words: the
    /// kernel may copy less than that byte by byte, and a running thread must never see half an instruction.
    pub fn replace(&self, changes: &mut dyn Iterator<Item = (u64, usize, [u32; 2])>) -> Result<()> {
        let changes = Vec::from_iter(changes);
        let start = changes.iter().map(|it| it.0 & !3).min().unwrap_or(0);
        let end =
            changes.iter().map(|it| (it.0 + it.1 as u64).next_multiple_of(4)).max().unwrap_or(0);
        let mut words = self.read(start, (end - start) as usize);
        for (address, len, [old, new]) in changes {
            let place =
                words.get_mut((address - start) as usize..).and_then(|it| it.get_mut(..len));
            let place = place.filter(|it| **it == old.to_le_bytes()[..len]);
            place.ok_or(Errno::ENOEXEC)?.copy_from_slice(&new.to_le_bytes()[..len]);
        }
        self.write(start, &words)
    }

    /// Writes these instructions again, where they are as given. A CPU of QEMU 7 that is translating code as it
    /// changes runs the old code from then on. The flush waits for it, and the second write discards its work.
    pub fn confirm(&self, written: &mut dyn Iterator<Item = (u64, usize, u32)>) {
        sys::flush_all_cpus();
        for (address, len, bits) in written {
            if self.region_at(address).is_some_and(|it| it.is_code) {
                let _ = self.replace(&mut [(address, len, [bits; 2])].into_iter());
            }
        }
    }

    pub fn region_at(&self, address: u64) -> Option<&Region> {
        self.regions.iter().find(|it| (it.start..it.end).contains(&address))
    }

    /// The end of each anonymous mapping of code, and of the last page of each file's code.
    pub fn ends_of_code(&self) -> Vec<u64> {
        let (mut ends, mut header) = (Vec::new(), None);
        for region in &self.regions {
            header = Some(region).filter(|it| it.offset == 0).or(header);
            let Some(header) = header.filter(|it| region.is_code && it.path == region.path) else {
                continue;
            };
            if region.path.is_empty() {
                ends.push(region.end);
            } else if region.path[0] == b'/' {
                let layout = elf::layout(&|offset, len| self.read(header.start + offset, len));
                for code in layout.unwrap_or_default().code {
                    let end = (code.offset + code.size).next_multiple_of(page_size() as u64);
                    let end = (region.start + end).wrapping_sub(region.offset);
                    ends.extend(Some(end).filter(|&end| region.start < end && end <= region.end));
                }
            }
        }
        ends
    }

    /// A free place for `len` bytes between `low` and `high`. It touches no mapping, so it merges with none.
    pub fn gap(&self, len: u64, low: u64, high: u64) -> Option<u64> {
        let (page, heap) = (page_size() as u64, procfs::stat(self.pid)?[field::HEAP_START]);
        let least = disk::read("/proc/sys/vm/mmap_min_addr").ok();
        let mut free_from =
            least.and_then(|it| procfs::number(it.trim_ascii(), 10)).unwrap_or(0).max(page);
        let mut heap_end = heap;
        for Region { start, end, path, .. } in &self.regions {
            let margin = if path == b"[stack]" { ROOM_TO_GROW } else { page };
            let fits = |&at: &u64| {
                let spares_heap = at + len + page <= heap || at > heap_end + ROOM_TO_GROW;
                at >= free_from.max(low)
                    && at + len <= high.min(start.saturating_sub(margin))
                    && spares_heap
            };
            if let found @ Some(_) =
                [start.saturating_sub(page + len), free_from].into_iter().find(fits)
            {
                return found;
            }
            heap_end = if path == b"[heap]" { *end } else { heap_end };
            free_from = end + page;
        }
        None
    }
}
