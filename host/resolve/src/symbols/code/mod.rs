//! From the addresses in a profile to the instructions around them.

mod decode;
mod file;
mod pools;
mod spelling;
#[cfg(test)]
mod tests;
pub(super) mod x86;

use rustc_hash::FxHashMap;
use stackwire_profile::Module;
use stackwire_profile::listing::{Disassembler, Listing};
use stackwire_profile::recording::KernelInfo;
use stackwire_stream::record::MappedFile;

use super::elf_file::ElfFile;
use super::{Finder, Found, Identity, Kallsyms, Wanted, finder, hex, kernel};
use crate::cache;
use file::CodeFile;

/// What a recording knows of the files that ran.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Origins {
    /// By their paths on the board.
    pub(crate) files: Vec<(String, MappedFile)>,
    pub(crate) hashes: FxHashMap<u32, u64>,
    pub(crate) kernel: KernelInfo,
    pub(crate) kallsyms: Kallsyms,
}

/// Finds each binary when it is first asked about.
pub struct Code {
    origins: Origins,
    finder: Finder,
    files: FxHashMap<Module, Option<CodeFile>>,
    with_variables: FxHashMap<Module, Found>,
}

impl Code {
    pub fn new(origins: Origins, finder: Finder) -> Self {
        Self { origins, finder, files: FxHashMap::default(), with_variables: FxHashMap::default() }
    }

    /// The programs and libraries that were mapped, and are not on this machine.
    pub fn absent(&mut self) -> Vec<Module> {
        let files = self
            .origins
            .files
            .iter()
            .filter(|(path, file)| !path.starts_with('[') && file.layout.is_some());
        let absent = files.filter(|(path, file)| {
            let identity = build_id(file).map(Identity::BuildId);
            !self.finder.has_at_hand(&Wanted { path, identity, file: Some(file) })
        });
        absent
            .map(|(path, file)| Module {
                path: path.clone(),
                build_id: build_id(file),
                kernel: false,
            })
            .collect()
    }
}

impl Disassembler for Code {
    fn variable(&mut self, module: &Module, address: u64) -> Option<String> {
        let found = self.with_variables.entry(module.clone());
        let found = found.or_insert_with(|| self.origins.find(module, &mut self.finder));
        found.variables(&[address].into()).remove(&address)
    }

    fn list(&mut self, module: &Module, addresses: &[u64]) -> Result<Listing, String> {
        let Self { origins, finder, files, .. } = self;
        let file = files.entry(module.clone()).or_insert_with(|| origins.load(module, finder));
        let file = file.as_mut().ok_or_else(|| why_missing(module))?;
        let mut functions = Vec::new();
        for &address in addresses {
            let shift = if module.kernel { origins.shift(file, address) } else { Some(0) };
            let shift = shift.ok_or("the recording does not say where the kernel's code lay")?;
            let inside = address.wrapping_sub(shift);
            let holds = |(function, _): &(std::ops::Range<u64>, u64)| function.contains(&inside);
            if !functions.iter().any(holds) {
                functions.push((file.function_around(inside), shift));
            }
        }
        let mut instructions = Vec::new();
        for (function, shift) in functions {
            instructions.extend(file.list(function, shift)?);
        }
        instructions.sort_by_key(|instruction| instruction.address);
        instructions.dedup_by_key(|instruction| instruction.address);
        Ok(Listing { instructions, built: file.built })
    }
}

fn build_id(file: &MappedFile) -> Option<String> {
    Some(hex(&file.layout.as_ref()?.build_id)).filter(|id| !id.is_empty())
}

impl Origins {
    fn load(&self, module: &Module, finder: &mut Finder) -> Option<CodeFile> {
        if module.kernel {
            let name = Some(module.path.trim_matches(['[', ']'])).filter(|&name| name != "kernel");
            return CodeFile::new(kernel::find(name, module.build_id.clone(), finder), "vmlinux");
        }
        CodeFile::new(self.find(module, finder), module.name())
    }

    fn find(&self, module: &Module, finder: &mut Finder) -> Found {
        let file = (self.files.iter())
            .find(|(path, file)| *path == module.path && build_id(file) == module.build_id)
            .map(|(_, file)| file);
        let hash = || self.hashes.get(&file?.id).copied().map(Identity::ContentHash);
        let identity = module.build_id.clone().map(Identity::BuildId).or_else(hash);
        finder.find(&Wanted { path: &module.path, identity, file }, None)
    }

    /// How far the kernel's code at `address` lay from where its file has it.
    fn shift(&self, file: &CodeFile, address: u64) -> Option<u64> {
        let (name, start) = match self.kallsyms.around(address) {
            // The loader moves each section of a module by itself.
            Some(symbol) if symbol.module.is_some() => (symbol.name.as_str(), symbol.start),
            _ => (self.kernel.text_symbol.as_deref().unwrap_or("_stext"), self.kernel.text_start?),
        };
        Some(start.wrapping_sub(file.address_of(name)?))
    }
}

fn why_missing(module: &Module) -> String {
    let (file, flags) = match module.path.as_str() {
        "[kernel]" => ("the kernel's vmlinux".into(), "--symbols"),
        path if module.kernel => (format!("{}.ko", path.trim_matches(['[', ']'])), "--symbols"),
        path => (path.into(), "--symbols or --sysroot"),
    };
    format!("{file} is not on this machine, or is another build. Give it with {flags}")
}

/// Puts a binary that was pushed to a board in the cache, as if it had been fetched from there.
pub fn cache_pushed(path: &std::path::Path) -> Option<()> {
    super::elf_file::peek(path)?;
    let file = ElfFile::new(std::fs::read(path).ok()?);
    let identity = file.build_id().map(Identity::BuildId)?;
    cache::write(finder::cache_name(&identity, &file.bytes.len().to_string()), &file.bytes)
        .map(drop)
}
