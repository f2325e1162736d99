//! The patches that time a file's functions, with what each is to copy.

use anyhow::{Context, Result};
use object::{Object, ObjectKind, ObjectSection};
use stackwire_profile::audit::Concern;
use stackwire_profile::signature::{Signature, Word};
use stackwire_protocol::patches::File;
use stackwire_stream::marker::Origins;
use stackwire_unwind::ElfAddress;
use stackwire_unwind::patching::{Hook, Patched, Wish};
use stackwire_unwind::probing::Operand;

use super::probing::{INDIRECT, explain};
use super::table::SymbolTable;
use super::{Entry, Found};

#[cfg(test)]
mod tests;

const HOOKS: [(&str, Hook); 5] = [
    ("execve", Hook::Exec),
    ("execveat", Hook::Exec),
    ("_dl_debug_state", Hook::Load),
    ("prctl", Hook::Prctl),
    ("__prctl_time64", Hook::Prctl),
];

#[derive(Clone, Copy)]
pub struct Purpose {
    pub copies_arguments: bool,
    pub shows_stacks: bool,
    /// Threads are to wait for the agent when they start a program or have loaded a library.
    pub has_hooks: bool,
    /// The board has Thumb's long branch.
    pub has_thumb2: bool,
}

/// An entry's number and more, or why it is refused.
type Outcome = Result<(u16, Patched, Option<Signature>), String>;

pub struct Patches {
    pub file: File,
    pub origins: Origins,
    pub functions: Vec<Outcome>,
    pub numbers_used: usize,
    pub needs: Vec<(u16, u16)>,
}

impl Found {
    /// No two entries may have the same address. Their numbers begin at `first`.
    pub fn patches(&self, entries: &[&Entry], purpose: Purpose, first: u16) -> Result<Patches> {
        let objection = |entry: &Entry| match entry {
            Entry { is_indirect: true, .. } => Some(INDIRECT),
            Entry { is_thumb: true, .. } if !purpose.has_thumb2 => {
                Some("Thumb code can be patched only on ARMv7 and later")
            }
            _ => None,
        };
        let possible = Vec::from_iter(entries.iter().copied().filter(|it| objection(it).is_none()));
        let mut signatures =
            if purpose.copies_arguments { self.signatures(&possible) } else { Vec::new() }
                .into_iter();
        let signatures = Vec::from_iter(possible.iter().map(|_| signatures.next()));
        let module = self.module()?;
        let operand = |word: &Word| match *word {
            Word::Register(number) => Operand::Register(number),
            Word::Float(number) => Operand::Float(number),
            Word::Stack(above) => Operand::Memory(module.arch().sp(), above as i32),
        };
        let wishes = possible.iter().zip(&signatures).map(|(entry, signature)| Wish {
            start: entry.address,
            is_thumb: entry.is_thumb,
            cold: entry.cold.iter().copied().map(ElfAddress).collect(),
            words: match entry.concern {
                Some(Concern::Lock { offset, .. }) => vec![Operand::Memory(0, offset.into())],
                Some(_) => vec![Operand::Register(0)],
                None => signature.iter().flat_map(|it| &it.words).map(operand).collect(),
            },
            is_for_real_time: entry.concern.is_some(),
            returns_float: signature.as_ref().is_some_and(|it| it.returns_float),
            shows_stack: purpose.shows_stacks || entry.concern.is_some(),
        });
        let plan = module.plan_patches(&Vec::from_iter(wishes), &self.hooks(purpose), first);
        let plan = plan.context("its file's code is laid out in a way that cannot be patched")?;
        let mut outcomes = (first..).zip(plan.functions).zip(signatures);
        let functions = entries.iter().filter_map(|entry| match objection(entry) {
            Some(why) => Some(Err(why.into())),
            None => outcomes.next().map(|((number, outcome), signature)| {
                outcome.map(|it| (number, it, signature)).map_err(|it| explain(it).to_string())
            }),
        });
        let (functions, numbers_used) = (functions.collect(), plan.numbers_used);
        Ok(Patches {
            file: plan.file,
            origins: plan.origins,
            functions,
            numbers_used,
            needs: plan.needs,
        })
    }

    fn hooks(&self, purpose: Purpose) -> Vec<(Wish, Hook)> {
        let table = SymbolTable::new(&self.parsed());
        let hooks = HOOKS.into_iter().filter(|_| purpose.has_hooks).filter_map(|(name, hook)| {
            let function = table.named(name).find(|it| purpose.has_thumb2 || !it.is_thumb)?;
            Some((
                Wish { start: function.start, is_thumb: function.is_thumb, ..Wish::default() },
                hook,
            ))
        });
        hooks.collect()
    }

    /// As opposed to a program.
    pub fn is_library(&self) -> bool {
        self.loader().is_none()
            && self.parsed().iter().all(|file| file.kind() == ObjectKind::Dynamic)
    }

    /// The path of the loader that a dynamic program asks for.
    pub fn loader(&self) -> Option<String> {
        let file = self.image.as_ref()?.parse().ok()?;
        let path = file.section_by_name(".interp")?.data().ok()?.strip_suffix(b"\0")?;
        String::from_utf8(path.into()).ok()
    }
}
