//! How much of a process's resident memory is the heap library's ring.
//!
//! The ring's pages come in as it is written, which would look like a leak of the program's.

use stackwire_heap::message::{SERVICE_CAPACITY, ring_bytes};
use stackwire_stream::kind::page;

use super::rings::LOADING_TIME;
use crate::extras::launch;
use crate::procfs::{self, field};
use crate::{clock, disk, files, ring};

#[derive(Default)]
pub struct Footprint {
    /// Where its stack and its heap start, which tells one program from the next.
    program: [u64; 2],
    search_until: u64,
    /// Its first page, and how many it has.
    ring: Option<[u64; 2]>,
}

impl Footprint {
    /// `stat` is the process's line in that file.
    pub fn pages(&mut self, pid: u32, stat: &[u8]) -> Option<u64> {
        let (stat, now) = (procfs::fields_of(stat)?, clock::monotonic());
        let program = [stat[field::STACK_START], stat[field::HEAP_START]];
        if program != self.program {
            *self = Self { program, search_until: now + LOADING_TIME, ring: None };
        }
        if self.ring.is_none() && now < self.search_until {
            self.ring = find_ring(pid);
        }
        let [first, count] = self.ring?;
        let file = disk::open(procfs::path(pid, "pagemap")).ok()?;
        let entries = files::read_at(&file, 8 * first, 8 * count as usize).ok()?;
        Some(entries.as_chunks::<8>().0.iter().filter(|it| it[7] & page::PRESENT != 0).count() as _)
    }
}

fn find_ring(pid: u32) -> Option<[u64; 2]> {
    let (page, mut found) = (ring::page_size() as u64, None);
    let name = launch::heap_ring().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    procfs::areas(pid, &mut |area, permissions| {
        let is_a_commands = name.is_some_and(|name| area.path.ends_with(name));
        let is_a_services = area.path.starts_with(b"/dev/zero")
            && area.len == (ring_bytes(SERVICE_CAPACITY) as u64).next_multiple_of(page);
        if permissions == b"rw-s" && (is_a_commands || is_a_services) {
            found = Some([area.start / page, area.len / page]);
        }
    });
    found
}
