//! The source lines and instructions that a page carries, in place of the files that they came from.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use stackwire_profile::listing::{Disassembler, Instruction, Listing};
use stackwire_profile::{Module, Symbol};
use stackwire_views::query::sources::SourceText;

/// A longer listing shows only what lies within `NEAR_ROWS` of a sample.
pub const WHOLE_ROWS: usize = 80;
pub const NEAR_ROWS: usize = 4;

/// By the file's path in the build.
#[derive(Default, Serialize, Deserialize)]
pub struct Quotes(pub BTreeMap<String, QuotedFile>);

#[derive(Default, Serialize, Deserialize)]
pub struct QuotedFile {
    pub lines: BTreeMap<u32, String>,
    pub warning: Option<String>,
}

impl SourceText for &Quotes {
    fn indented(&mut self, build_path: &str, line: u32) -> Option<String> {
        self.0.get(build_path)?.lines.get(&line).cloned()
    }

    fn warning(&mut self, build_path: &str, _: Option<SystemTime>) -> Option<String> {
        self.0.get(build_path)?.warning.clone()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listings {
    pub functions: Vec<Listed>,
    /// What the instructions refer to.
    pub symbols: Vec<Vec<Symbol>>,
    /// Why a module's code could not be read.
    pub failures: Vec<(Module, String)>,
}

/// One machine function. Each list has an entry for each instruction.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub module: Module,
    pub addresses: std::ops::Range<u64>,
    /// The bytes before it since the last, and its own.
    pub sizes: Vec<(u64, u64)>,
    /// Empty where it is far from any sample.
    pub texts: Vec<String>,
    pub symbols: Vec<usize>,
}

impl Listed {
    pub fn holds(&self, module: &Module, address: u64) -> bool {
        self.addresses.contains(&address) && self.module == *module
    }
}

/// Reads [`Listings`], and notes whether they lacked something that was asked for.
pub struct Reader<'a> {
    pub listings: &'a Listings,
    /// Theirs, or those that they will have.
    pub symbols: &'a [Vec<Symbol>],
    pub has_missed: bool,
}

impl Disassembler for Reader<'_> {
    fn list(&mut self, module: &Module, addresses: &[u64]) -> Result<Listing, String> {
        let (Listings { functions, failures, .. }, symbols) = (self.listings, self.symbols);
        let wanted = Vec::from_iter(
            functions.iter().filter(|it| addresses.iter().any(|&at| it.holds(module, at))),
        );
        if let Some((_, why)) = failures.iter().find(|it| it.0 == *module && wanted.is_empty()) {
            return Err(why.clone());
        }
        self.has_missed |=
            !addresses.iter().all(|&at| wanted.iter().any(|it| it.holds(module, at)));
        let mut instructions = Vec::new();
        for function in wanted {
            let mut end = function.addresses.start;
            for ((&(gap, size), text), &own) in
                function.sizes.iter().zip(&function.texts).zip(&function.symbols)
            {
                let address = end.wrapping_add(gap);
                instructions.push(Instruction {
                    address,
                    size,
                    text: text.clone(),
                    symbols: symbols[own].clone(),
                });
                end = address + size;
            }
        }
        instructions.sort_by_key(|it| it.address);
        instructions.dedup_by_key(|it| it.address);
        Ok(Listing { instructions, built: None })
    }
}
