//! DWARF call-frame information, from `.eh_frame` or `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EndianSlice, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};

use super::scalable;
use crate::elf::Section;
use crate::rule::{Answer, Place, Rule};
use crate::{Arch, Damage};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy)]
pub(crate) enum Flavor {
    EhFrame,
    DebugFrame,
}

impl Flavor {
    pub fn section_name(self) -> &'static str {
        match self {
            Self::EhFrame => ".eh_frame",
            Self::DebugFrame => ".debug_frame",
        }
    }
}

struct Entry {
    addresses: Range<u64>,
    offset: usize,
}

/// One section, indexed by address.
pub(crate) struct Cfi {
    pub section: Section,
    /// The first fault met while indexing. The entries that could be read are still used.
    pub damage: Option<Damage>,
    arch: Arch,
    flavor: Flavor,
    entries: Vec<Entry>,
}

/// Evaluates `$body` with `$table` bound to the section, whose type depends on its flavor.
macro_rules! with_table {
    ($cfi:expr, $table:ident => $body:expr) => {
        match $cfi.flavor {
            Flavor::EhFrame => with_table!($cfi, EhFrame, $table => $body),
            Flavor::DebugFrame => with_table!($cfi, DebugFrame, $table => $body),
        }
    };
    ($cfi:expr, $kind:ident, $table:ident => $body:expr) => {{
        let mut $table = gimli::$kind::new(&$cfi.section.bytes, LittleEndian);
        $table.set_address_size($cfi.arch.word_size() as u8);
        if $cfi.arch == Arch::Aarch64 {
            $table.set_vendor(gimli::Vendor::AArch64);
        }
        $body
    }};
}

impl Cfi {
    pub fn new(arch: Arch, flavor: Flavor, section: Section) -> Self {
        let mut cfi = Self { section, damage: None, arch, flavor, entries: Vec::new() };
        let mut entries = Vec::new();
        let outcome = with_table!(cfi, table => cfi.index(&table, &mut entries));
        entries.sort_unstable_by_key(|entry| entry.addresses.start);
        cfi.entries = entries;
        cfi.damage = outcome.err().map(|error| Damage::new(flavor.section_name(), error));
        cfi
    }

    /// The extent of each function, in order.
    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.iter().map(|entry| entry.addresses.clone())
    }

    pub fn forget(&mut self, is_wrong: impl Fn(u64) -> bool) {
        self.entries.retain(|entry| !is_wrong(entry.addresses.start));
    }

    /// The function around `address`, if its table builds a frame and never takes it down. Such a
    /// table is meant for exceptions, and is wrong in the prologue and the epilogues.
    pub fn inexact_function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.entry_at(address)?;
        let is_inexact = with_table!(self, table => self.omits_epilogues(&table, entry));
        is_inexact.ok()?.then(|| entry.addresses.clone())
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry_at(address).map(|entry| entry.addresses.clone())
    }

    /// Whether the function around `address` has code that catches exceptions, or cleans up after them.
    pub fn has_handlers(&self, address: u64) -> bool {
        self.entry_at(address).is_some_and(|entry| {
            with_table!(self, table => {
                let (bases, offset) = (self.bases(), entry.offset.into());
                let found = table.fde_from_offset(&bases, offset, UnwindSection::cie_from_offset);
                found.is_ok_and(|function| function.lsda().is_some())
            })
        })
    }

    pub fn answer(&self, address: u64) -> Result<Option<Answer>, Damage> {
        let Some(entry) = self.entry_at(address) else {
            return Ok(None);
        };
        with_table!(self, table => self.evaluate(&table, entry, address, None))
            .map_err(|error| Damage::new(self.flavor.section_name(), error))
    }

    pub fn scalable_rule(&self, address: u64, vector_words: u64) -> Option<Rule> {
        let entry = self.entry_at(address)?;
        match with_table!(self, table => self.evaluate(&table, entry, address, Some(vector_words)))
        {
            Ok(Some(Answer::Caller(rule))) => Some(rule),
            _ => None,
        }
    }

    fn entry_at(&self, address: u64) -> Option<&Entry> {
        let after = self.entries.partition_point(|entry| entry.addresses.start <= address);
        self.entries[..after].last().filter(|entry| entry.addresses.contains(&address))
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.section.address)
    }

    fn index<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        table: &S,
        entries: &mut Vec<Entry>,
    ) -> gimli::Result<()> {
        let bases = self.bases();
        let mut outcome = Ok(());
        let mut all = table.entries(&bases);
        while let Some(entry) = all.next()? {
            let CieOrFde::Fde(partial) = entry else {
                continue;
            };
            match partial.parse(S::cie_from_offset) {
                // The linker leaves the entries of discarded functions at address 0.
                Ok(fde) if fde.initial_address() == 0 || fde.len() == 0 => {}
                Ok(fde) => {
                    let start = self.arch.instruction_address(fde.initial_address());
                    let addresses = start..start.saturating_add(fde.len());
                    entries.push(Entry { addresses, offset: fde.offset() });
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn evaluate<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        table: &S,
        entry: &Entry,
        address: u64,
        vector_words: Option<u64>,
    ) -> gimli::Result<Option<Answer>> {
        let bases = self.bases();
        let fde = table.fde_from_offset(&bases, entry.offset.into(), S::cie_from_offset)?;
        let mut context = UnwindContext::new();
        let address = address.max(fde.initial_address());
        let row = fde.unwind_info_for_address(table, &bases, &mut context, address)?;
        let return_column = fde.cie().return_address_register();
        let is_computed = matches!(row.cfa(), CfaRule::Expression(_))
            || matches!(row.register(return_column), Some(RegisterRule::Expression(_)));
        let compute = |expression: UnwindExpression<usize>, sp| {
            scalable::evaluate(expression.get(table).ok()?, fde.cie().encoding(), sp, vector_words?)
        };
        Ok(match row.register(return_column) {
            Some(RegisterRule::Undefined) => Some(Answer::Origin),
            _ if self.arch == Arch::X86_64 => Some(Answer::Framehop),
            _ if self.arch == Arch::Aarch64 && is_computed && vector_words.is_none() => {
                Some(Answer::Scalable)
            }
            _ => self.rule(row, return_column, &compute).map(Answer::Caller),
        })
    }

    fn omits_epilogues<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        table: &S,
        entry: &Entry,
    ) -> gimli::Result<bool> {
        let bases = self.bases();
        let fde = table.fde_from_offset(&bases, entry.offset.into(), S::cie_from_offset)?;
        let mut context = UnwindContext::new();
        let mut rows = fde.rows(table, &bases, &mut context)?;
        let empty =
            CfaRule::RegisterAndOffset { register: Register(self.arch.sp().into()), offset: 0 };
        let mut has_frame = false;
        while let Some(row) = rows.next_row()? {
            // A part split off from its function starts with a frame, and has no entry to run from.
            let is_split_off = row.start_address() == fde.initial_address() && *row.cfa() != empty;
            if is_split_off || (has_frame && *row.cfa() == empty) {
                return Ok(false);
            }
            has_frame |= *row.cfa() != empty;
        }
        Ok(has_frame)
    }

    /// DWARF and perf number ARM's registers alike.
    fn rule(
        &self,
        row: &UnwindTableRow<usize>,
        return_column: Register,
        compute: &dyn Fn(UnwindExpression<usize>, Option<u64>) -> Option<u64>,
    ) -> Option<Rule> {
        let (register, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (register, offset),
            CfaRule::Expression(expression) => scalable::split(compute(expression, None)?),
        };
        let sp = scalable::stand_in(register).wrapping_add_signed(offset);
        let number = |it: Register| u8::try_from(it.0).ok().filter(|&it| it < self.arch.pc());
        let place = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => number(register).map(Place::Register),
            Some(RegisterRule::Register(holder)) => number(holder).map(Place::Register),
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Place::Stack),
            Some(RegisterRule::Expression(expression)) => {
                (compute(expression, Some(sp))?.wrapping_sub(sp) as i64)
                    .try_into()
                    .ok()
                    .map(Place::Stack)
            }
            Some(_) => None,
        };
        let mut rule = Rule::at_entry(self.arch);
        rule.base = number(register)?;
        rule.offset = offset.try_into().ok()?;
        rule.return_address = place(return_column)?;
        for (slot, register) in rule.preserved.iter_mut().zip(self.arch.preserved()) {
            *slot = place(Register(register.into())).unwrap_or(Place::Lost);
        }
        Some(rule)
    }
}
