//! The files that were mapped. Each is looked for only once a stack leads into it.

use rustc_hash::FxHashMap;
use stackwire_profile::{ModuleId, Symbol, WarningCode};
use stackwire_stream::record::{MappedFile, Mapping};
use stackwire_unwind::{Arch, ElfAddress, FileOffset, Hidden, KERNEL_HELPERS, Module};

use super::Store;
use crate::symbols::{Finder, Identity, Names, Remote, Wanted, demangle, hex};
use crate::timeline::Map;
use stackwire_profile as profile;

pub struct Binaries<'a> {
    pub finder: Finder,
    remote: Option<Box<dyn Remote + 'a>>,
    files: FxHashMap<u32, MappedFile>,
    numbers: FxHashMap<(String, Option<u32>), usize>,
    binaries: Vec<Binary>,
}

pub struct Binary {
    path: String,
    file: Option<MappedFile>,
    loaded: Option<Loaded>,
}

pub struct Loaded {
    pub id: ModuleId,
    pub module: Option<Module>,
    pub is_vdso: bool,
    names: Names,
}

impl<'a> Binaries<'a> {
    pub fn new(finder: Finder, remote: Option<Box<dyn Remote + 'a>>) -> Self {
        Self {
            finder,
            remote,
            files: <_>::default(),
            numbers: <_>::default(),
            binaries: Vec::new(),
        }
    }

    pub fn add_file(&mut self, file: MappedFile) {
        self.files.insert(file.id, file);
    }

    pub fn number_of(&mut self, mapping: &Mapping) -> usize {
        let path = match stackwire_profile::text::lossless(&mapping.path) {
            path if path.is_empty() || path == "//anon" => "[anonymous]".into(),
            path => path.strip_suffix(" (deleted)").map_or(path.clone(), String::from),
        };
        *self.numbers.entry((path, mapping.file)).or_insert_with_key(|(path, file)| {
            let file = file.and_then(|id| self.files.get(&id)).cloned();
            self.binaries.push(Binary { path: path.clone(), file, loaded: None });
            self.binaries.len() - 1
        })
    }

    /// The binary at `address` in `map`, and where that is in it.
    pub fn locate(
        &mut self,
        map: &Map,
        address: u64,
        arch: Arch,
        store: &mut Store,
    ) -> (&Loaded, ElfAddress) {
        let Binary { path, file, loaded } = &mut self.binaries[map.binary];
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
        let Binary { path, loaded: Some(Loaded { module, names, .. }), .. } =
            &mut self.binaries[binary]
        else {
            return Vec::new();
        };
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
                        .unwrap_or_else(|| format!("{file_name}+{:#x}", function.start.0))
                });
        }
        symbols
    }

    /// Parts of a binary are read only when needed, so damage can show at any time.
    pub fn warn_of_damage(&mut self) {
        for Binary { path, loaded, .. } in &self.binaries {
            let Some(Loaded { module, names, .. }) = loaded else { continue };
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
    let debug = found.debug.as_ref().map(|debug| debug.bytes.clone());
    let module = found.image.as_ref().and_then(|image| match is_elf {
        true => Module::from_elf(image.bytes.clone(), debug)
            .map_err(|fault| warn_damaged(finder, path, &fault.to_string()))
            .ok(),
        false => Some(Module::from_code(arch, image.bytes.clone())),
    });
    let hidden = Hidden { tables: finder.hides_tables, symbols: false };
    let id =
        store.stacks.add_module(profile::Module { path: path.into(), build_id, kernel: false });
    Loaded {
        id,
        module: module.map(|module| module.hiding(hidden)),
        is_vdso: path == "[vdso]",
        names: Names::new(&found),
    }
}
