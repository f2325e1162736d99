//! The memory that holds one file's stubs in one process, and what it takes to undo its patches.
//!
//! It is the stubs, a list of the changes, and a footer. So any agent can undo them, in any child.

use nix::errno::Errno;
use stackwire_protocol::patches::{Stage, TAIL};

use super::process::Process;
use super::settling::settle;
use crate::failure::Result;
use crate::{clock, disk, files, procfs};

const MAGIC: u32 = u32::from_le_bytes(*b"SWP1");
pub const UNDO_BYTES: u64 = 16;
/// For threads to leave an island, and then the stubs, where one may wait a second for us.
const PATIENCE: [u64; 2] = [5 * clock::SECOND, 1500 * clock::MILLISECOND];

pub struct Area {
    /// The address of its footer.
    pub end: u64,
    /// The agent's pid, or 0 once that has released it.
    pub owner: u32,
    pub is_complete: bool,
    pub size: u64,
    /// Of its changes. Without any, it is free.
    pub count: u32,
    /// The start of the code that it patches.
    pub code: u64,
}

#[derive(Clone, Copy)]
pub struct Undo {
    pub address: u64,
    pub len: usize,
    pub old_and_new: [u32; 2],
    pub stage: u8,
    pub function: u16,
}

/// Puts each instruction back, if what is there is still ours.
fn restore(process: &Process, changes: &[Undo]) {
    for &Undo { address, len, old_and_new: [old, new], .. } in changes {
        if process.region_at(address).is_some_and(|it| it.is_code) {
            let _ = process.replace(&mut [(address, len, [new, old])].into_iter());
        }
    }
    process.confirm(&mut changes.iter().map(|it| (it.address, it.len, it.old_and_new[0])));
}

impl Area {
    pub fn all(process: &Process) -> Vec<Self> {
        let read = |end: u64| {
            let [MAGIC, owner, complete, size, count, code] = process.words(end, 6)[..] else {
                return None;
            };
            let (is_complete, code) =
                (complete == 1, end.wrapping_add_signed((code as i32).into()));
            (u64::from(count) * UNDO_BYTES <= size.into()).then_some(Self {
                end,
                owner,
                is_complete,
                size: size.into(),
                count,
                code,
            })
        };
        process.ends_of_code().into_iter().filter_map(|end| read(end - TAIL)).collect()
    }

    pub fn start(&self) -> u64 {
        self.end.wrapping_sub(self.size)
    }

    pub fn has_living_owner(&self) -> bool {
        procfs::is_alive(self.owner) && procfs::comm(self.owner) == b"stackwire-agent"
    }

    pub fn write_footer(&self, process: &Process) -> Result<()> {
        let code = self.code.wrapping_sub(self.end) as u32;
        let words =
            [MAGIC, self.owner, self.is_complete.into(), self.size as u32, self.count, code];
        process.write(self.end, words.map(u32::to_le_bytes).as_flattened())
    }

    fn list(&self) -> u64 {
        self.end - u64::from(self.count) * UNDO_BYTES
    }

    pub fn write_list(&self, process: &Process, changes: &[Undo]) -> Result<()> {
        let mut bytes = Vec::new();
        for &Undo { address, len, old_and_new: [old, new], stage, function } in changes {
            let details = u32::from(function) << 16 | (len as u32) << 8 | u32::from(stage);
            let words = [address.wrapping_sub(self.end) as u32, old, new, details];
            bytes.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
        }
        process.write(self.list(), &bytes)
    }

    /// The last comes first.
    fn changes(&self, process: &Process) -> Vec<Undo> {
        let change = |&[distance, old, new, details]: &[u32; 4]| Undo {
            address: self.end.wrapping_add_signed((distance as i32).into()),
            len: if details >> 8 & 0xff == 2 { 2 } else { 4 },
            old_and_new: [old, new],
            stage: details as u8,
            function: (details >> 16) as u16,
        };
        process
            .words(self.list(), 4 * self.count as usize)
            .as_chunks()
            .0
            .iter()
            .rev()
            .map(change)
            .collect()
    }

    /// False once its file has been unloaded, even if it is back in the same place.
    pub fn is_in_force(&self, process: &Process) -> bool {
        let is_made = |it: &Undo| {
            process.read(it.address, it.len) == it.old_and_new[1].to_le_bytes()[..it.len]
        };
        process.region_at(self.code).is_some_and(|it| it.is_code)
            && self.changes(process).iter().any(is_made)
    }

    /// Takes out the entries and exits of these functions.
    pub fn let_go(&self, process: &Process, functions: &[u16]) {
        let mut changes = self.changes(process);
        changes.retain(|it| functions.contains(&it.function));
        restore(process, &changes);
    }

    /// If a thread stays in an island, what is left does no harm, and a later run takes it out.
    pub fn undo(&mut self, process: &Process) -> Result<()> {
        self.is_complete = false;
        self.write_footer(process)?;
        for changes in self.changes(process).chunk_by(|a, b| a.stage == b.stage) {
            let is_island = |pc: u64| {
                pc.abs_diff(self.end) < 1 << 25 && changes.iter().any(|it| it.address == pc)
            };
            if Stage::ISLANDS.contains(&changes[0].stage)
                && !settle(process, &is_island, PATIENCE[0])
            {
                return Err(Errno::ETIMEDOUT.into());
            }
            restore(process, changes);
        }
        self.count = 0;
        self.write_footer(process)
    }

    pub fn is_vacated(&self, process: &Process) -> bool {
        settle(process, &|pc| (self.start()..self.end).contains(&pc), PATIENCE[1])
    }

    /// For one that is undone. A file's page gets back the bytes that it had, and a mapping of our own
    /// stays, for the next run.
    fn release(&mut self, process: &Process) -> Option<()> {
        self.owner = 0;
        self.write_footer(process).ok()?;
        let region = process
            .region_at(self.end)
            .filter(|it| !it.path.is_empty() && self.is_vacated(process))?;
        let (len, offset) =
            (self.size as usize + 24, region.offset + self.start().checked_sub(region.start)?);
        let file = disk::open(&region.path).ok();
        let mut bytes =
            file.and_then(|it| files::read_at(&it, offset, len).ok()).unwrap_or_default();
        bytes.resize(len, 0);
        process.write(self.start(), &bytes).ok()
    }
}

/// Visits each process that can have an agent's patches: those of `pids`, and any that began at `since` or later.
pub fn each_of(owner: u32, (since, pids): (u64, &[u32]), visit: &mut dyn FnMut(&Process, Area)) {
    let is_young = |pid| procfs::stat(pid).is_some_and(|stat| stat[procfs::field::START] >= since);
    for pid in procfs::processes().into_iter().filter(|pid| pids.contains(pid) || is_young(*pid)) {
        let Ok(process) = Process::open(pid) else { continue };
        for area in Area::all(&process).into_iter().filter(|area| area.owner == owner) {
            visit(&process, area);
        }
    }
}

/// In the keeper. Its arguments are the agent's pid, and then those of [`each_of`].
pub fn take_out(arguments: &[u8]) -> Result<()> {
    let numbers = arguments.split(|&byte| byte == b' ').filter_map(|it| procfs::number(it, 10));
    let numbers = Vec::from_iter(numbers);
    let [owner, since, ref pids @ ..] = numbers[..] else { return Ok(()) };
    let pids = Vec::from_iter(pids.iter().map(|&pid| pid as u32));
    // A child that was forked meanwhile has them too.
    for _ in 0..8 {
        let mut has_undone = false;
        each_of(owner as u32, (since, &pids), &mut |process, mut area| {
            if area.undo(process).is_ok() {
                has_undone = true;
                area.release(process);
            }
        });
        if !has_undone {
            break;
        }
    }
    Ok(())
}
