//! Where symbols say that functions lie. Their names are the host's business.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::decode::Mode;
use crate::{Arch, Damage};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol {
    /// With its Thumb bit.
    pub address: u64,
    pub size: u64,
}

/// Function symbols, in order of address.
#[derive(Default)]
pub(crate) struct Symbols(pub Vec<Symbol>);

impl Symbols {
    pub fn read<'a>(images: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut symbols = Vec::new();
        for file in images.filter_map(|image| super::open(image).ok()) {
            let functions = (file.symbols().chain(file.dynamic_symbols()))
                .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
            symbols.extend(functions.map(|it| Symbol { address: it.address(), size: it.size() }));
        }
        symbols.sort_unstable_by_key(|symbol| (symbol.address, std::cmp::Reverse(symbol.size)));
        symbols.dedup_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    /// The extent of the symbol that covers `address`.
    pub fn around(&self, arch: Arch, address: u64) -> Option<Range<u64>> {
        let after = self.0.partition_point(|it| arch.instruction_address(it.address) <= address);
        let symbol = self.0[..after].last()?;
        let start = arch.instruction_address(symbol.address);
        Some(start..start.saturating_add(symbol.size)).filter(|range| range.contains(&address))
    }
}

/// The stretches that mapping symbols mark as instructions.
pub(crate) fn instruction_regions(image: &[u8]) -> Result<Vec<(Mode, Range<u64>)>, Damage> {
    let file = super::open(image)?;
    let mut marks = Vec::new();
    for symbol in file.symbols() {
        let mode = match symbol.name().ok().and_then(|name| name.split('.').next()) {
            Some("$a") => Some(Mode::Arm),
            Some("$t") => Some(Mode::Thumb),
            Some("$x") => Some(Mode::Aarch64),
            Some("$d") => None,
            _ => continue,
        };
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        if let Some(section) = section.filter(|section| section.address() != 0) {
            marks.push((symbol.address(), mode, section.address().saturating_add(section.size())));
        }
    }
    marks.sort_by_key(|&(address, ..)| address);
    let nexts = marks.iter().skip(1).map(|&(address, ..)| address).chain([u64::MAX]);
    let regions = marks.iter().zip(nexts);
    Ok(regions
        .filter_map(|(&(start, mode, end), next)| Some((mode?, start..end.min(next))))
        .collect())
}
