//! The uprobes that time a function, in the kernel's terms.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use stackwire_stream::Arch;
use stackwire_stream::call::{Probe, Step};
use stackwire_unwind::probing::{MAX_SITES, Obstacle, Operand, Site};
use stackwire_unwind::{ElfAddress, Module};

use super::code::x86::Decoder;
use super::{Entry, Found};

#[cfg(test)]
pub(super) mod tests;

/// These leave calls without a return.
const GO_UNWINDERS: [&str; 2] = ["runtime.gopanic", "runtime.Goexit"];
pub(super) const INDIRECT: &str = "the loader chooses one of several functions for that name. Name the one that \
    `report` shows";
const COMPARED_BYTES: usize = 16;

pub struct Point {
    pub file_offset: u64,
    /// What the file has there.
    pub bytes: Vec<u8>,
    /// What the kernel is to fetch at each hit.
    pub arguments: String,
    /// Its function's number and its payload's offset are not yet known.
    pub probe: Probe,
}

pub struct Points {
    pub points: Vec<Point>,
    /// The ELF addresses of the code that is timed.
    pub code: Vec<Range<u64>>,
    /// Where the return address lies while the function calls others, if it does.
    pub return_slots: Option<Vec<i32>>,
}

impl Found {
    pub(super) fn module(&self) -> Result<Module> {
        let image = self.image.as_ref().context("its file cannot be read")?.bytes.clone();
        Ok(Module::from_elf(image, self.debug.as_ref().map(|it| it.bytes.clone()))?)
    }

    pub fn probe_points(&self, entry: &Entry) -> Result<Points> {
        let image = self.image.as_ref().context("its file cannot be read")?.bytes.clone();
        ensure!(!entry.is_indirect, INDIRECT);
        let module = self.module()?;
        let decoder =
            Decoder::new().map_err(|error| anyhow!("the disassembler failed: {error}"))?;
        let sites_of = |entry: &Entry| {
            let cold = Vec::from_iter(entry.cold.iter().copied().map(ElfAddress));
            let x86 = |bytes: &_, address| decoder.decode(bytes, address);
            module.probe_sites(ElfAddress(entry.address), &cold, &x86).map_err(explain)
        };
        let mut sites = sites_of(entry)?;
        let unwinders = GO_UNWINDERS.iter().filter(|_| sites.is_go && sites.return_slots.is_some());
        for unwinder in Vec::from_iter(unwinders.flat_map(|name| self.entries(name))) {
            let start =
                sites_of(&unwinder)?.all.pop().filter(|_| unwinder.address != entry.address);
            sites
                .all
                .splice(..0, start.map(|it| Site { is_entry: false, step: Step::Panic, ..it }));
        }
        let point =
            |site| point(&module, &image, site, sites.is_go).context("its code is not in its file");
        let points = sites.all.iter().map(point).collect::<Result<_>>()?;
        Ok(Points { points, code: sites.code, return_slots: sites.return_slots })
    }
}

pub(super) fn explain(obstacle: Obstacle) -> anyhow::Error {
    match obstacle {
        Obstacle::NoExtent => anyhow!("its symbol has no size, so its end is not known"),
        Obstacle::Undecodable(ElfAddress(at)) => {
            anyhow!("the bytes at {at:#x} cannot be proven to be an instruction")
        }
        Obstacle::Unsteppable(ElfAddress(at)) => {
            anyhow!("the kernel cannot probe its instruction at {at:#x}")
        }
        Obstacle::Atomic(ElfAddress(at)) => {
            anyhow!(
                "it needs a probe at {at:#x}, in an atomic operation that would then never succeed"
            )
        }
        Obstacle::TooManyExits => anyhow!("it has more than {MAX_SITES} exits"),
        Obstacle::OldGo => anyhow!("on x86-64, that takes Go 1.18 or later"),
        Obstacle::Unmovable(ElfAddress(at)) => {
            anyhow!("its instruction at {at:#x} would not do the same in another place")
        }
        Obstacle::NoRoom(ElfAddress(at)) => {
            anyhow!(
                "its instruction at {at:#x} is too short for a branch, and no code near it is safe to move aside"
            )
        }
        Obstacle::Scalable(ElfAddress(at)) => {
            anyhow!("it uses SVE registers at {at:#x}, which a probe would clear")
        }
        Obstacle::Unconfirmed => anyhow!("no symbol, call or pointer proves it to be code"),
        Obstacle::Cancellable => anyhow!(
            "`pthread_cancel` can unwind a thread from inside it, which a probe would break"
        ),
        Obstacle::Go => anyhow!("Go code can be timed only with uprobes, by `record --time-calls`"),
    }
}

fn point(module: &Module, image: &[u8], site: &Site, is_go: bool) -> Option<Point> {
    let (arch, &Site { is_entry, step, is_shared, frame, .. }) = (module.arch(), site);
    let mut operands = Vec::from(
        [Operand::Register(arch.sp()), frame.base, frame.address].map(|it| fetch(arch, it)),
    );
    if is_go {
        let goroutine = match arch {
            Arch::Arm => "%r10",
            Arch::Aarch64 => "%x28",
            Arch::X86_64 => "%r14",
        };
        // Its record starts with the bottom and the top of its stack.
        operands.extend([goroutine.into(), format!("+{}({goroutine})", arch.word_size())]);
    }
    let arguments = Probe::WORDS.iter().zip(operands).map(|(name, it)| format!("{name}={it}"));
    let (above, word_size) = (frame.above, arch.word_size() as u8);
    let file_offset = module.offset_of(site.address)?.0;
    Some(Point {
        file_offset,
        bytes: image
            .get(file_offset.try_into().ok()?..)?
            .iter()
            .copied()
            .take(COMPARED_BYTES)
            .collect(),
        arguments: Vec::from_iter(arguments).join(" "),
        probe: Probe { is_entry, step, is_shared, is_go, above, word_size, ..Probe::default() },
    })
}

fn fetch(arch: Arch, operand: Operand) -> String {
    let name = |register| match (arch, register) {
        _ if register == arch.sp() => "%sp".into(),
        (Arch::Arm, 11) => "%fp".into(),
        (Arch::Arm, 12) => "%ip".into(),
        (Arch::Arm, 14) => "%lr".into(),
        (Arch::Arm, _) => format!("%r{register}"),
        _ => format!("%x{register}"),
    };
    match operand {
        Operand::Register(register) | Operand::Float(register) => name(register),
        Operand::Memory(register, offset) => format!("{offset:+}({})", name(register)),
    }
}
