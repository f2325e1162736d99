//! The files that were mapped. Each is looked for only once a stack leads into it.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use stackwire_profile as profile;
use stackwire_profile::{ModuleId, Symbol, WarningCode};
use stackwire_stream::record::{MappedFile, Mapping};
use stackwire_unwind::{Arch, ElfAddress, FileOffset, GoFrame, KERNEL_HELPERS, Module, Startup};

use super::Store;
use crate::generated::{self, Generated, Lookup};
use crate::symbols::{Finder, Found, Identity, Names, Remote, Wanted, demangle, hex};
use crate::timeline::Map;
use crate::walker::Moment;

pub struct Binaries<'a> {
    pub finder: Finder,
    pub generated: Generated,
    remote: Option<Box<dyn Remote + 'a>>,
    files: FxHashMap<u32, MappedFile>,
    numbers: FxHashMap<(String, Option<u32>), usize>,
    binaries: Vec<Binary>,
}

pub struct Binary {
    path: String,
    kind: Kind,
    file: Option<MappedFile>,
    loaded: Option<Loaded>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Vdso,
    /// The kernel's page for uprobes.
    Probes,
    /// Ours, for the patched file of this number.
    Stubs(usize),
    Generated,
}

impl Kind {
    fn of(path: &str, file: Option<&MappedFile>) -> Self {
        let is_elf = file.map(|file| file.layout.is_some());
        let is_memory =
            ["[anon", "/memfd:", "/dev/zero", "/SYSV"].iter().any(|it| path.starts_with(it));
        let stubs =
            path.strip_prefix(stackwire_stream::marker::STUBS).and_then(|it| it.strip_suffix(']'));
        match path {
            "[vdso]" => Self::Vdso,
            "[uprobes]" => Self::Probes,
            _ if let Some(Ok(file)) = stubs.map(str::parse) => Self::Stubs(file),
            _ if is_memory && is_elf != Some(true) => Self::Generated,
            _ if is_elf == Some(false) && !path.starts_with('[') => Self::Generated,
            _ => Self::File,
        }
    }
}

pub struct Loaded {
    pub id: ModuleId,
    pub module: Option<Module>,
    /// Functions that stripping left without a name, and that are known by their part in a start-up.
    pub well_known: Vec<(ElfAddress, &'static str)>,
    is_packed: bool,
    names: Names,
    found: Found,
    exported: FxHashMap<String, Option<u64>>,
}

impl<'a> Binaries<'a> {
    pub fn new(finder: Finder, remote: Option<Box<dyn Remote + 'a>>) -> Self {
        Self {
            finder,
            generated: Generated::default(),
            remote,
            files: <_>::default(),
            numbers: <_>::default(),
            binaries: Vec::new(),
        }
    }

    pub fn add_file(&mut self, file: MappedFile) {
        self.files.insert(file.id, file);
    }

    /// Each with its path on the board.
    pub fn mapped_files(&self) -> Vec<(String, MappedFile)> {
        self.binaries.iter().filter_map(|it| Some((it.path.clone(), it.file.clone()?))).collect()
    }

    pub fn number_of(&mut self, mapping: &Mapping) -> usize {
        let path = match stackwire_profile::text::lossless(&mapping.path) {
            path if path.is_empty() || path == "//anon" => "[anonymous]".into(),
            path => path.strip_suffix(" (deleted)").map_or(path.clone(), String::from),
        };
        *self.numbers.entry((path, mapping.file)).or_insert_with_key(|(path, file)| {
            let file = file.and_then(|id| self.files.get(&id)).cloned();
            self.binaries.push(Binary {
                path: path.clone(),
                kind: Kind::of(path, file.as_ref()),
                file,
                loaded: None,
            });
            self.binaries.len() - 1
        })
    }

    pub fn kind(&self, map: &Map) -> Kind {
        self.binaries[map.binary].kind
    }

    /// Where `address` would lie in the binary of `map`, if it is in that binary's data.
    pub fn data_place(&self, map: &Map, address: u64) -> Option<(profile::Module, u64)> {
        let Binary { path, file, .. } = &self.binaries[map.binary];
        let layout = file.as_ref()?.layout.as_ref()?;
        let code =
            layout.code.iter().find(|code| code.offset.saturating_add(code.size) > map.offset)?;
        let start = code.address.wrapping_add(map.offset).wrapping_sub(code.offset);
        let build_id = Some(hex(&layout.build_id)).filter(|id| !id.is_empty());
        let module = profile::Module { path: path.clone(), build_id, kernel: false };
        Some((module, start.wrapping_add(address.checked_sub(map.start)?)))
    }

    /// Stores the names of the variables at these places, since a reader may not have the binaries.
    pub fn name_variables(&self, places: &[(&profile::Module, u64)], store: &mut Store) {
        for Loaded { id, found, .. } in self.binaries.iter().flat_map(|binary| &binary.loaded) {
            let module = &store.stacks.modules()[id.0 as usize];
            let own = places.iter().filter(|place| place.0 == module);
            let addresses = BTreeSet::from_iter(own.map(|place| place.1));
            let names = (!addresses.is_empty()).then(|| found.variables(&addresses));
            for (address, name) in names.into_iter().flatten() {
                let location =
                    store.stacks.add_location(profile::Location::of_variable(*id, address));
                store.name(location, vec![Symbol { function: Some(name), ..Symbol::default() }]);
            }
        }
    }

    pub fn generated_at(&mut self, pid: u32, time: u64, address: u64) -> Lookup<'_> {
        self.generated.fetch(pid, self.remote.as_deref_mut(), &mut self.finder);
        self.generated.look_up(pid, time, address)
    }

    /// Prepares the advice for a process that runs generated code, while its mappings are known.
    pub fn notice_generated(&mut self, at: Moment, arch: Arch, store: &mut Store) {
        if self.generated.advice.contains_key(&at.pid) {
            return;
        }
        let files = at.maps.own().iter().filter(|map| self.binaries[map.binary].kind == Kind::File);
        // The program is the first file that a process maps, and most often the lowest.
        let program = files.clone().next().copied();
        let paths: Vec<_> = files.map(|map| self.binaries[map.binary].path.clone()).collect();
        let loaded = program.map(|map| self.locate(&map, map.start, arch, store).0);
        let is_pending = loaded.as_ref().is_some_and(|it| it.module.is_none());
        let advice = generated::advice(&paths, loaded.is_some_and(|it| it.is_packed));
        // Without the program, a later run will know better.
        let is_final = !is_pending || self.remote.as_ref().is_none_or(|remote| !remote.is_busy());
        self.generated.advice.insert(at.pid, is_final.then_some(advice));
    }

    pub fn conclude(&mut self) {
        self.generated.conclude(self.remote.as_deref_mut(), &mut self.finder);
    }

    /// The runtime address of a function in `map`. No binary is fetched for this but C++'s library.
    pub fn exported(
        &mut self,
        map: &Map,
        symbol: &str,
        arch: Arch,
        store: &mut Store,
    ) -> Option<u64> {
        let binary = &self.binaries[map.binary];
        (binary.loaded.is_some() || binary.path.contains("c++")).then_some(())?;
        let (Loaded { module, names, exported, .. }, _) = self.locate(map, map.start, arch, store);
        let address = (*exported.entry(symbol.into()).or_insert_with(|| names.exported(symbol)))?;
        let into_map =
            module.as_ref()?.offset_of(ElfAddress(address))?.0.checked_sub(map.offset)?;
        map.start.checked_add(into_map).filter(|&address| address < map.end)
    }

    /// The binary at `address` in `map`, and where that is in it.
    pub fn locate(
        &mut self,
        map: &Map,
        address: u64,
        arch: Arch,
        store: &mut Store,
    ) -> (&mut Loaded, ElfAddress) {
        let Binary { path, file, loaded, .. } = &mut self.binaries[map.binary];
        let loaded = loaded.get_or_insert_with(|| {
            load(path, file.as_ref(), arch, &mut self.finder, self.remote.as_deref_mut(), store)
        });
        let offset = map.offset.wrapping_add(address.wrapping_sub(map.start));
        let code = file.iter().flat_map(|file| &file.layout).flat_map(|layout| &layout.code);
        let mut in_code = code.filter(|code| offset.wrapping_sub(code.offset) <= code.size);
        let address = match (in_code.next(), &loaded.module) {
            (Some(code), _) => code.address.wrapping_add(offset - code.offset),
            // What is not an ELF file starts where it is mapped.
            _ if file.as_ref().is_some_and(|file| file.layout.is_none())
                && path.starts_with('[') =>
            {
                address.wrapping_sub(map.start)
            }
            (None, Some(module)) => {
                module.address_of(FileOffset(offset)).map_or(offset, |address| address.0)
            }
            (None, None) if path.starts_with('[') => address,
            (None, None) => offset,
        };
        (loaded, ElfAddress(address))
    }

    /// The frames at `address` in a binary that has been located.
    pub fn symbols(&mut self, binary: usize, address: ElfAddress) -> Vec<Symbol> {
        let Binary { path, loaded: Some(Loaded { module, names, well_known, .. }), .. } =
            &mut self.binaries[binary]
        else {
            return Vec::new();
        };
        let go_frames = module.as_ref().map(|module| module.go_frames(address)).unwrap_or_default();
        if !go_frames.is_empty() {
            let symbol = |of: GoFrame| Symbol {
                function: Some(of.function.into()),
                file: of.file.map(String::from),
                line: of.line,
            };
            return go_frames.into_iter().map(symbol).collect();
        }
        let mut symbols = names.symbols(address.0);
        if let Some(unnamed @ Symbol { function: None, .. }) = symbols.last_mut() {
            unnamed.function =
                module.as_ref().and_then(|module| module.function_at(address)).map(|function| {
                    let plt_stub =
                        function.plt_symbol.map(|symbol| format!("{}@plt", demangle(symbol)));
                    let file_name = path.rsplit('/').next().unwrap_or_default();
                    let is_helper = |(start, _): &(u32, &str)| {
                        path == "[vectors]" && u64::from(*start) == function.start.0
                    };
                    plt_stub
                        .or_else(|| Some(KERNEL_HELPERS.into_iter().find(is_helper)?.1.into()))
                        .or_else(|| names.starting_at(function.start.0))
                        .or_else(|| {
                            Some(well_known.iter().find(|it| it.0 == function.start)?.1.into())
                        })
                        .or_else(|| {
                            module.as_ref()?.starts_threads(address).then(|| "clone".into())
                        })
                        .unwrap_or_else(|| format!("{file_name}+{:#x}", function.start.0))
                });
        }
        symbols
    }

    pub fn file_name(&self, binary: usize) -> &str {
        let path = self.binaries[binary].path.trim_end_matches(" (deleted)");
        path.rsplit('/').next().unwrap_or(path)
    }

    /// Parts of a binary are read only when needed, so damage can show at any time.
    pub fn warn_of_damage(&mut self) {
        for Binary { path, loaded, .. } in &self.binaries {
            let Some(Loaded { module, names, .. }) = loaded else { continue };
            if let Some(file) = names.missing_split_file() {
                let message = format!(
                    "inlined functions are missing, because {path} needs {file}. Give its folder, or that of a .dwp file, with --symbols."
                );
                self.finder.warn(WarningCode::MissingDebugFile, message);
            }
            let in_dwarf =
                names.damage.as_ref().map(|fault| format!("cannot read its DWARF: {fault}"));
            if let Some(fault) =
                module.as_ref().and_then(Module::damage).map(ToString::to_string).or(in_dwarf)
            {
                warn_damaged(&mut self.finder, path, &fault);
            }
        }
    }

    /// Asks the board to identify every file without a build id, for a later run to match them by.
    /// Says whether it could be asked.
    pub fn hash_all(&mut self, store: &mut Store) -> bool {
        if self.remote.as_ref().is_some_and(|remote| remote.is_busy()) {
            return false;
        }
        for file in self.binaries.iter().filter_map(|binary| binary.file.as_ref()) {
            identity(file, self.remote.as_deref_mut(), store);
        }
        true
    }
}

fn warn_damaged(finder: &mut Finder, path: &str, fault: &str) {
    let message = format!(
        "{path} is damaged: {fault}. Its frames may be missing or unnamed; give a sound copy with --symbols."
    );
    finder.warn(WarningCode::DamagedBinary, message);
}

fn identity(
    file: &MappedFile,
    remote: Option<&mut (dyn Remote + '_)>,
    store: &mut Store,
) -> Option<Identity> {
    if let Some(layout) = file.layout.as_ref().filter(|layout| !layout.build_id.is_empty()) {
        return Some(Identity::BuildId(hex(&layout.build_id)));
    }
    if !store.file_hashes.contains_key(&file.id) {
        store.keep_file_hash(file.id, remote?.content_hash(file)?);
    }
    store.file_hashes.get(&file.id).copied().map(Identity::ContentHash)
}

fn load(
    path: &str,
    file: Option<&MappedFile>,
    arch: Arch,
    finder: &mut Finder,
    mut remote: Option<&mut (dyn Remote + '_)>,
    store: &mut Store,
) -> Loaded {
    let is_elf = file.is_none_or(|file| file.layout.is_some());
    // A file that is neither ELF nor the kernel's is a JIT's: its contents change as it runs.
    let is_stable = is_elf || path.starts_with('[');
    let is_busy = remote.as_ref().is_some_and(|remote| remote.is_busy());
    let identity =
        file.filter(|_| is_stable).and_then(|file| identity(file, remote.as_deref_mut(), store));
    let build_id =
        if let Some(Identity::BuildId(id)) = &identity { Some(id.clone()) } else { None };
    // A guess now would be stored, and could not be told from the truth later.
    let is_pending = is_busy && file.is_some() && identity.is_none();
    let found = if is_stable && !is_pending {
        finder.find(&Wanted { path, identity, file }, remote)
    } else {
        <_>::default()
    };
    let debug = found
        .debug
        .clone()
        .or_else(|| found.image.as_ref()?.mini_debug_info())
        .map(|debug| debug.bytes);
    let module = found.image.as_ref().and_then(|image| match is_elf {
        true => Module::from_elf(image.bytes.clone(), debug)
            .map_err(|fault| warn_damaged(finder, path, &fault.to_string()))
            .ok(),
        false => Some(Module::from_code(arch, image.bytes.clone())),
    });
    let id =
        store.stacks.add_module(profile::Module { path: path.into(), build_id, kernel: false });
    let startup = module.as_ref().and_then(Module::startup);
    Loaded {
        id,
        module,
        well_known: startup.into_iter().flat_map(Startup::names).collect(),
        is_packed: found
            .image
            .iter()
            .any(|image| image.bytes.windows(4).take(1024).any(|it| it == b"UPX!")),
        exported: FxHashMap::default(),
        names: Names::new(&found),
        found,
    }
}
