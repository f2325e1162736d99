//! Putting one file's patches into one process.

use nix::errno::Errno;
use stackwire_protocol::patches::{self, File, Form, Link, Stage, TAIL};

use super::area::{Area, UNDO_BYTES, Undo};
use super::process::Process;
use super::settling::settle;
use crate::clock;
use crate::failure::Result;
use crate::ring::page_size;

/// So much code is read at once.
const WINDOW: usize = 2048;
const PATIENCE: u64 = 5 * clock::SECOND;

/// Has the process map so many bytes at that address, and gives where they are.
pub type Mapper<'a> = &'a mut dyn FnMut(u64, u64) -> Option<u64>;

/// A file, where a process has it.
pub struct Loaded<'a> {
    pub process: &'a Process,
    pub file: &'a File,
    pub bias: u64,
}

/// `read` gives the bytes at an ELF address.
pub fn is_as_planned(file: &File, read: &dyn Fn(u32, usize) -> Vec<u8>) -> bool {
    let add = |hash, &(start, end): &(u32, u32)| {
        patches::hash(hash, &read(start, (end - start) as usize))
    };
    file.checked.iter().fold(0, add) == file.hash
}

impl<'a> Loaded<'a> {
    pub fn find(process: &'a Process, file: &'a File) -> Option<Self> {
        let offset = u64::from(file.segment.0.wrapping_sub(file.offset_below));
        let mut own =
            process.regions.iter().filter(|it| it.is_code && it.path == file.path.as_bytes());
        let region = own.find(|it| offset.wrapping_sub(it.offset) < it.end - it.start)?;
        Some(Self {
            process,
            file,
            bias: (region.start + offset - region.offset).wrapping_sub(file.segment.0.into()),
        })
    }

    pub fn code(&self) -> u64 {
        self.address(self.file.segment.0)
    }

    fn address(&self, in_file: u32) -> u64 {
        self.bias.wrapping_add(in_file.into())
    }

    /// Says whether it still needs our patches. It takes out only what a dead agent has left.
    pub fn check(&self) -> Result<bool> {
        let (process, code) = (self.process, self.code());
        for mut area in Area::all(process).into_iter().filter(|it| it.count > 0) {
            let is_ours = area.owner == std::process::id();
            if is_ours && !area.is_in_force(process) {
                (area.is_complete, area.count) = (false, 0);
                area.write_footer(process)?;
            } else if area.code != code {
            } else if is_ours && area.is_complete {
                return Ok(false);
            } else if !is_ours && area.has_living_owner() {
                return Err(Errno::EADDRINUSE.into());
            } else {
                area.undo(process)?;
            }
        }
        match is_as_planned(self.file, &|at, len| process.read(self.address(at), len)) {
            true => Ok(true),
            false => Err(Errno::ENOEXEC.into()),
        }
    }

    /// Writes the stubs, which nothing leads to yet. The functions that are `let_go` get no patches.
    pub fn prepare(&self, let_go: &[u16], mapper: Mapper) -> Result<(Area, Vec<Undo>)> {
        let Self { process, file, .. } = *self;
        let size =
            (file.stubs.len() as u64 + UNDO_BYTES * file.changes.len() as u64).next_multiple_of(8);
        let mut area = self.find_room(size, mapper)?;
        let (start, mut stubs, mut changes) = (area.start(), file.stubs.to_vec(), Vec::new());
        for &Link { form, at, to } in &file.links {
            let bits = form.encode(start + u64::from(at), self.address(to)).ok_or(Errno::ENOSPC)?;
            stubs[at as usize..][..form.size()].copy_from_slice(&bits.to_le_bytes()[..form.size()]);
        }
        let mut window = (0, Vec::new());
        for change in file.changes.iter().filter(|it| !let_go.contains(&it.function)) {
            let Link { form, at, to } = change.link;
            let (address, len, mut old) = (self.address(at), form.size(), [0; 4]);
            let to =
                if form == Form::ShortThumb { self.address(to) } else { start + u64::from(to) };
            if address.wrapping_sub(window.0).saturating_add(4) > window.1.len() as u64 {
                window = (address, process.read(address, WINDOW));
            }
            old[..len]
                .iter_mut()
                .zip(&window.1[(address - window.0) as usize..])
                .for_each(|(byte, read)| *byte = *read);
            let old_and_new =
                [u32::from_le_bytes(old), form.encode(address, to).ok_or(Errno::ENOSPC)? as u32];
            changes.push(Undo {
                address,
                len,
                old_and_new,
                stage: change.stage as u8,
                function: change.function,
            });
        }
        (area.owner, area.is_complete, area.count) =
            (std::process::id(), false, changes.len() as u32);
        area.code = self.code();
        process.write(start, &stubs)?;
        area.write_list(process, &changes)?;
        area.write_footer(process).map(|()| (area, changes))
    }

    /// If the process `stands_still`, many changes can go in one write.
    pub fn activate(&self, mut area: Area, changes: &[Undo], stands_still: bool) -> Result<()> {
        for changes in changes.chunk_by(|a, b| a.stage == b.stage) {
            let (evicted, stage) = (&self.file.evicted, changes[0].stage);
            let is_evicted = |pc: u64| {
                let pc = pc.wrapping_sub(self.bias);
                let run = evicted[..evicted.partition_point(|it| u64::from(it.0) <= pc)].last();
                run.is_some_and(|it| pc < it.1.into() && (it.2 as u8) < stage)
            };
            if Stage::ISLANDS.contains(&stage) && !settle(self.process, &is_evicted, PATIENCE) {
                return Err(Errno::ETIMEDOUT.into());
            }
            for near in changes.chunk_by(|a, b| {
                stands_still && a.address / WINDOW as u64 == b.address / WINDOW as u64
            }) {
                self.process
                    .replace(&mut near.iter().map(|it| (it.address, it.len, it.old_and_new)))?;
            }
            if !stands_still {
                let written = |it: &Undo| (it.address, it.len, it.old_and_new[1]);
                self.process.confirm(&mut changes.iter().map(written));
            }
        }
        area.is_complete = true;
        area.write_footer(self.process)
    }

    /// The unused end of the code's last page, or an earlier run's mapping, or else a new one.
    fn find_room(&self, size: u64, mapper: Mapper) -> Result<Area> {
        let (process, page) = (self.process, page_size() as u64);
        let [start, end] = [self.file.segment.0, self.file.segment.1].map(|it| self.address(it));
        let forms =
            self.file.changes.iter().map(|it| it.link.form).filter(|&it| it != Form::ShortThumb);
        let reach = forms.map(Form::reach).min().ok_or(Errno::ENOSPC)?;
        let (low, high) = (end.saturating_sub(reach), start + reach);
        let new = |end, size| Area { end, owner: 0, is_complete: false, size, count: 0, code: 0 };
        let (mut known, slack_end) = (Area::all(process), end.next_multiple_of(page) - TAIL);
        let slack = slack_end.saturating_sub(end.next_multiple_of(8));
        if slack >= size && slack_end < high && known.iter().all(|it| it.end != slack_end) {
            return Ok(new(slack_end, slack));
        }
        known.retain(|it| {
            let is_lasting = it.end == slack_end
                || process.region_at(it.end).is_some_and(|it| it.path.is_empty());
            it.count == 0
                && (it.owner == std::process::id() || !it.has_living_owner())
                && is_lasting
                && it.size >= size
                && low < it.start()
                && it.end < high
        });
        if let Some(area) = known.into_iter().find(|area| area.is_vacated(process)) {
            return Ok(area);
        }
        let len = (size + TAIL).next_multiple_of(page);
        let start =
            mapper(process.gap(len, low, high).ok_or(Errno::ENOSPC)?, len).ok_or(Errno::EAGAIN)?;
        Ok(new(start + len - TAIL, len - TAIL))
    }
}
