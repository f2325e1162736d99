//! Naming kernel addresses: from kallsyms, and with files and lines from `vmlinux` and modules.

use std::path::Path;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;
use stackwire_profile::Symbol;
use stackwire_profile::recording::{KernelInfo, KernelModule, KernelSymbol};

use super::elf_file::ElfFile;
use super::finder::Found;
use super::{Finder, Identity, Kallsyms, Names, Wanted, demangle};

#[derive(Default)]
pub struct KernelNames {
    pub info: KernelInfo,
    pub kallsyms: Kallsyms,
    /// By module, with None for the kernel proper.
    files: FxHashMap<Option<String>, Option<KernelFile>>,
}

struct KernelFile {
    names: Names,
    /// Where `vmlinux` has the symbol that marks the start of its code.
    text_start: Option<u64>,
}

impl KernelNames {
    pub fn new(info: KernelInfo, kallsyms: Kallsyms) -> Self {
        Self { info, kallsyms, files: FxHashMap::default() }
    }

    pub fn build_id(&self, module: Option<&str>) -> Option<&String> {
        module.map_or(self.info.build_id.as_ref(), |module| self.info.module_build_ids.get(module))
    }

    /// What kallsyms has at `address`, unless that may have been another module's code.
    pub fn listed(&self, address: u64) -> Option<&KernelSymbol> {
        let symbol = self.kallsyms.around(address)?;
        let (Some(name), Some(modules)) = (&symbol.module, &self.info.modules) else {
            return Some(symbol);
        };
        let holds = |module: &KernelModule, at: u64| at.wrapping_sub(module.start) < module.size;
        let holders = || modules.iter().filter(|module| holds(module, address));
        // BPF programs and ftrace's trampolines are listed as modules, but are none.
        let is_its_own = modules.iter().all(|module| module.name != *name)
            || holders().any(|module| module.name == *name && holds(module, symbol.start));
        let is_contested = holders().filter(|module| module.is_transient).count() > 1;
        (is_its_own && !is_contested).then_some(symbol)
    }

    /// `listed` is what kallsyms has at `address`. Empty if nothing names it.
    pub fn symbols(
        &mut self,
        address: u64,
        listed: Option<&KernelSymbol>,
        finder: &mut Finder,
    ) -> Vec<Symbol> {
        let module = listed.and_then(|symbol| symbol.module.clone());
        let build_id = self.build_id(module.as_deref()).cloned();
        let text_symbol = self.info.text_symbol.as_deref().unwrap_or("_stext");
        let file = self
            .files
            .entry(module.clone())
            .or_insert_with(|| load(module.as_deref(), build_id, text_symbol, finder));
        let from_file = file.as_mut().and_then(|file| {
            let in_file = match listed.filter(|_| module.is_some()) {
                // The loader moves each section of a module by itself, but never splits a function.
                Some(symbol) => {
                    let mut namesakes = file.names.table.named(&symbol.name);
                    namesakes.next().filter(|_| namesakes.next().is_none())?.start
                        + (address - symbol.start)
                }
                None => address.wrapping_sub(self.info.text_start?).wrapping_add(file.text_start?),
            };
            Some(file.names.symbols(in_file))
        });
        let mut symbols = from_file.unwrap_or_else(|| vec![Symbol::default()]);
        if let (Some(listed), Some(outermost)) = (listed, symbols.last_mut()) {
            outermost.function = Some(demangle(&listed.name));
        }
        symbols.retain(|symbol| *symbol != Symbol::default());
        symbols
    }
}

fn load(
    module: Option<&str>,
    build_id: Option<String>,
    text_symbol: &str,
    finder: &mut Finder,
) -> Option<KernelFile> {
    let found = find(module, build_id, finder);
    let text_start = found.richest().and_then(|file| address_of(text_symbol, file));
    found.richest().map(|_| KernelFile { names: Names::new(&found), text_start })
}

pub(super) fn find(module: Option<&str>, build_id: Option<String>, finder: &mut Finder) -> Found {
    // A module's name has underscores where its file's may have dashes.
    let is_its_file = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
        module.is_some_and(|module| name == format!("{module}.ko"))
    };
    let named = finder.index().iter().find(|entry| is_its_file(&entry.path));
    let name = named
        .and_then(|entry| entry.path.file_name())
        .map(|name| name.to_string_lossy().into_owned());
    let path =
        name.unwrap_or_else(|| module.map_or("vmlinux".into(), |module| format!("{module}.ko")));
    finder
        .find(&Wanted { path: &path, identity: build_id.map(Identity::BuildId), file: None }, None)
}

pub(super) fn address_of(name: &str, file: &ElfFile) -> Option<u64> {
    file.parse()
        .ok()?
        .symbols()
        .find(|symbol| symbol.name() == Ok(name))
        .map(|symbol| symbol.address())
}
