//! Symbols by name, and variables by address.

use std::collections::{BTreeMap, BTreeSet};

use object::{Architecture, Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use stackwire_profile::glob::glob;
use stackwire_stream::Arch;
use stackwire_unwind::Startup;

use super::table::{Function, SymbolTable};
use super::{Found, demangle};

/// Where a function begins.
pub struct Entry {
    pub name: String,
    pub address: u64,
    /// As the linker knows it.
    pub(super) symbol: String,
    pub is_thumb: bool,
    pub(super) is_indirect: bool,
    /// For the caller to set, if it is for an audit.
    pub concern: Option<stackwire_profile::audit::Concern>,
    /// The starts of the parts that the compiler has moved out of it.
    pub(super) cold: Vec<u64>,
}

impl Entry {
    /// Its own among [`Found::inlined_counts`].
    pub fn count_in(&self, counts: &FxHashMap<String, u32>) -> u32 {
        counts.get(&self.symbol).copied().unwrap_or(0)
    }
}

/// For a symbol such as `parse.cold` or `parse.cold.1`, the function that it is a part of.
fn owner_of(symbol: &str) -> Option<&str> {
    let (owner, number) = symbol.rsplit_once(".cold")?;
    number.bytes().all(|it| it == b'.' || it.is_ascii_digit()).then_some(owner)
}

/// A symbol, less what a compiler adds to a whole copy of a function that it has specialized.
fn original_of(symbol: &str) -> &str {
    let Some((original, suffixes)) = symbol.split_once('.') else { return symbol };
    let marks_a_clone = |word: &str| {
        ["constprop", "isra", "lto_priv", "llvm", "specialized", "localalias"].contains(&word)
    };
    let is_number = |word: &str| word.bytes().all(|digit| digit.is_ascii_digit());
    let mut words = suffixes.split('.');
    let is_clone = words.next().is_some_and(marks_a_clone)
        && words.all(|it| marks_a_clone(it) || is_number(it));
    if is_clone { original } else { symbol }
}

impl Found {
    pub(super) fn parsed(&self) -> Vec<object::File<'_>> {
        [&self.debug, &self.image].into_iter().flatten().filter_map(|it| it.parse().ok()).collect()
    }

    /// Those of that name, or if there are none, those that it matches as a pattern. Says which of the two.
    pub fn functions_called(&self, wanted: &str, file_name: &str) -> (Vec<Entry>, bool) {
        let named = self.entries(wanted);
        let is_pattern = named.is_empty() && wanted.contains(['*', '?']);
        let mut entries = match is_pattern {
            true => {
                self.entries_with("", |symbol, name| glob(wanted, symbol) || glob(wanted, name))
            }
            false => named,
        };
        if is_pattern || entries.is_empty() && (wanted.contains("+0x") || wanted == "main") {
            entries.extend(self.unnamed(file_name).into_iter().filter(|it| glob(wanted, &it.name)));
        }
        (entries, !is_pattern)
    }

    /// Those of that name, mangled or not, or that have it before their parameters. A clone has its original's name.
    pub fn entries(&self, wanted: &str) -> Vec<Entry> {
        let last_word = wanted.split(['(', '<']).next().unwrap_or(wanted).rsplit(':').next();
        self.entries_with(last_word.unwrap_or(wanted), |symbol, name| {
            let rest = name.strip_prefix(wanted).filter(|it| it.is_empty() || it.starts_with('('));
            // The rest of a function that was split is entered from its start, which may be inlined.
            symbol == wanted
                || (rest.is_some() || original_of(symbol) == wanted) && !symbol.contains(".part.")
        })
    }

    /// The C functions that have one of these names.
    pub fn entries_among(&self, names: &[&str]) -> Vec<Entry> {
        self.entries_with("", |symbol, _| names.contains(&symbol))
    }

    /// `is_wanted` gets the symbols that have `part` in them, each with its original's name.
    fn entries_with(&self, part: &str, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<Entry> {
        let code = self.image.as_ref().and_then(|image| image.layout()).unwrap_or_default().code;
        let (table, mut cold) = (SymbolTable::new(&self.parsed()), BTreeMap::<_, Vec<_>>::new());
        for function in table.all() {
            owner_of(&function.name)
                .inspect(|&owner| cold.entry(owner).or_default().push(function.start));
        }
        let likely =
            table.all().filter(|it| it.name.contains(part) && owner_of(&it.name).is_none());
        let mut entries = Vec::from_iter(likely.filter_map(|function| {
            let original = original_of(&function.name);
            let name = Some(demangle(original).to_string())
                .filter(|name| is_wanted(&function.name, name))?;
            // Its calls are not its original's.
            let name = match function.name.find(".part.") {
                Some(at) => demangle(&function.name[..at]) + &function.name[at..],
                None => name,
            };
            code.iter().find(|it| function.start.wrapping_sub(it.address) < it.size)?;
            let cold = table.all_at(function.start).filter_map(|alias| cold.get(&*alias.name));
            let Function { start: address, is_thumb, is_indirect, .. } = *function;
            Some(Entry {
                name,
                symbol: original.into(),
                address,
                is_thumb,
                is_indirect,
                concern: None,
                cold: cold.flatten().copied().collect(),
            })
        }));
        entries.dedup_by_key(|entry| entry.address);
        entries
    }

    /// The functions that stripping has left without a symbol, named as in stacks.
    fn unnamed(&self, file_name: &str) -> Vec<Entry> {
        let (Ok(module), table) = (self.module(), SymbolTable::new(&self.parsed())) else {
            return Vec::new();
        };
        let known = Vec::from_iter(module.startup().into_iter().flat_map(Startup::names));
        let starts =
            module.function_starts().into_iter().filter(|it| table.starting_at(it.0).is_none());
        let entry = |(address, is_thumb)| {
            let known = known.iter().find(|it| it.0.0 == address).map(|it| it.1.into());
            let name: String = known.unwrap_or_else(|| format!("{file_name}+{address:#x}"));
            Entry {
                symbol: name.clone(),
                name,
                address,
                is_thumb,
                is_indirect: false,
                concern: None,
                cold: Vec::new(),
            }
        };
        starts.map(entry).collect()
    }

    pub fn arch(&self) -> Option<Arch> {
        match self.parsed().first()?.architecture() {
            Architecture::Arm => Some(Arch::Arm),
            Architecture::Aarch64 => Some(Arch::Aarch64),
            Architecture::X86_64 => Some(Arch::X86_64),
            _ => None,
        }
    }

    /// Whether it offers other files a symbol of that name.
    pub fn exports(&self, name: &str) -> bool {
        let has = |file: &object::File| {
            file.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok(name))
        };
        self.parsed().iter().any(has)
    }

    /// Those of `addresses` that lie in a variable, each as `name`, or `name+0x8` for a part of it.
    pub fn variables(&self, addresses: &BTreeSet<u64>) -> BTreeMap<u64, String> {
        let mut names = BTreeMap::new();
        for file in self.parsed() {
            let symbols = file.symbols().chain(file.dynamic_symbols());
            for symbol in symbols.filter(|it| it.kind() == SymbolKind::Data) {
                let (start, Ok(name)) = (symbol.address(), symbol.name()) else { continue };
                for &address in addresses.range(start..start.saturating_add(symbol.size())) {
                    names.entry(address).or_insert_with(|| match address - start {
                        0 => demangle(name).to_string(),
                        offset => format!("{}+{offset:#x}", demangle(name)),
                    });
                }
            }
        }
        names
    }
}
