//! Scores the analysis against a compiler's own tables, for benchmarks and tests.

use std::ops::{AddAssign, Range};

use crate::decode::{Mode, Op};
use crate::rule::{Answer, Place, Rule};
use crate::source::Source;
use crate::{Bytes, Damage, ElfAddress, Hidden, Module, elf};

/// How the analysis did at a set of places.
#[derive(Clone, Debug, Default)]
pub struct Verdicts {
    pub total: usize,
    pub wrong: Vec<ElfAddress>,
    pub unanswered: Vec<ElfAddress>,
}

impl Verdicts {
    pub fn wrong_percent(&self) -> f64 {
        100.0 * self.wrong.len() as f64 / self.total as f64
    }

    pub fn unanswered_percent(&self) -> f64 {
        100.0 * self.unanswered.len() as f64 / self.total as f64
    }

    fn count(&mut self, address: u64, is_right: Option<bool>) {
        self.total += 1;
        match is_right {
            Some(true) => {}
            Some(false) => self.wrong.push(ElfAddress(address)),
            None => self.unanswered.push(ElfAddress(address)),
        }
    }
}

impl AddAssign for Verdicts {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.wrong.extend(other.wrong);
        self.unanswered.extend(other.unanswered);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Score {
    /// The rule at each call.
    pub calls: Verdicts,
    /// The rule at each instruction but padding. Many tables are themselves wrong in epilogues.
    pub instructions: Verdicts,
    /// The function that each call is attributed to.
    pub functions: Verdicts,
}

/// Analyses `image` with its tables and symbols hidden, and compares the outcome with its CFI.
///
/// The places to compare come from the mapping symbols (`$a`, `$t`, `$x`, `$d`) of `image` or
/// `debug`, so the analysis has no say in which are counted.
pub fn score(image: Bytes, debug: Option<Bytes>) -> Result<Score, Damage> {
    let regions = elf::instruction_regions(debug.as_ref().unwrap_or(&image))?;
    let truth = Module::from_elf(image.clone(), debug)?;
    let blind = Module::from_elf(image, None)?.hiding(Hidden { tables: true, symbols: true });
    let mut score = Score::default();
    for (mode, region) in regions {
        for (address, op) in instructions(&truth, mode, region) {
            score.compare(&truth, &blind, address, op);
        }
    }
    Ok(score)
}

fn instructions(
    module: &Module,
    mode: Mode,
    region: Range<u64>,
) -> impl Iterator<Item = (u64, Op)> {
    let code = module.elf.view(region.start);
    let mut next = region.start;
    std::iter::from_fn(move || {
        let address = Some(next).filter(|address| region.contains(address))?;
        let instruction = mode.decode(code, address.try_into().ok()?)?;
        next += u64::from(instruction.size);
        Some((address, instruction.op))
    })
}

impl Score {
    fn compare(&mut self, truth: &Module, blind: &Module, address: u64, op: Op) {
        let stated = [Source::DebugFrame, Source::EhFrame].map(|it| truth.answer(it, address));
        let Some(Answer::Caller(stated)) = stated.into_iter().flatten().next() else { return };
        let is_right = blind.answer(Source::Analysis, address).map(|answer| match answer {
            Answer::Caller(rule) | Answer::CallerUnlessNewThread(rule) => {
                blind.analyses().iter().any(|it| it.confirms(&stated, address))
                    && same_slots(&stated, &rule)
            }
            _ => false,
        });
        if op != Op::Nop {
            self.instructions.count(address, is_right);
        }
        // A table that leaves the return address in `lr` across a call describes nothing.
        let is_call = matches!(op, Op::Call(_) | Op::CallRegister);
        if is_call && stated.return_address != Place::Register(truth.arch().lr()) {
            self.calls.count(address, is_right);
            let start = truth.described_function(address).map(|function| function.start);
            let found = blind.function_at(ElfAddress(address));
            self.functions.count(address, found.map(|found| Some(found.start.0) == start));
        }
    }
}

/// Whether each register that the table says is saved is found in the same slot.
fn same_slots(stated: &Rule, found: &Rule) -> bool {
    let mut places = stated.preserved.iter().zip(&found.preserved);
    places.all(|(stated, found)| stated == found || !matches!(stated, Place::Stack(_)))
}

impl AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.instructions += other.instructions;
        self.functions += other.functions;
    }
}
