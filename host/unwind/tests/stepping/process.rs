//! The address space of a program under qemu-user, read from the emulator's own.

use std::collections::HashMap;
use std::ops::Range;

use stackwire_unwind::{AddressSpace, FileOffset, Hidden, Location, Module, RuntimeAddress};

use crate::debugger::Debugger;

const PAGE: u64 = 4096;

pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: String,
}

pub fn mappings(debugger: &Debugger) -> Vec<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let maps = debugger.maps();
    let parsed = maps.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-')?;
        let start = hex(start).checked_sub(debugger.guest_base)?;
        let path = fields.get(5).copied().unwrap_or_default().to_owned();
        Some(Mapping {
            addresses: start..hex(end) - debugger.guest_base,
            offset: hex(fields[2]),
            path,
        })
    });
    parsed.collect()
}

pub struct Process {
    hidden: Hidden,
    mappings: Vec<Mapping>,
    modules: HashMap<String, Option<Module>>,
}

impl Process {
    pub fn new(hidden: Hidden) -> Self {
        Self { hidden, mappings: Vec::new(), modules: HashMap::new() }
    }

    /// Loads whatever holds the code at `address`, if that is new.
    pub fn notice(&mut self, debugger: &Debugger, address: u64) {
        if self.mappings.iter().any(|mapping| mapping.addresses.contains(&address)) {
            return;
        }
        let mut all = mappings(debugger).into_iter();
        let mut mapping = all.find(|mapping| mapping.addresses.contains(&address)).unwrap();
        if mapping.path.is_empty() {
            // The emulator's page of signal trampolines.
            let page = address & !(PAGE - 1);
            mapping = Mapping { addresses: page..page + PAGE, offset: 0, path: "[sigpage]".into() };
            let module = Module::from_code(debugger.arch, debugger.read(page, PAGE).into());
            self.modules.insert(mapping.path.clone(), Some(module));
        }
        self.add(debugger, mapping);
    }

    /// Loads every binary of the program that is mapped now.
    pub fn notice_all(&mut self, debugger: &Debugger) {
        for mapping in mappings(debugger).into_iter().filter(|it| it.path.starts_with('/')) {
            self.add(debugger, mapping);
        }
    }

    fn add(&mut self, debugger: &Debugger, mapping: Mapping) {
        let module = self.modules.entry(mapping.path.clone()).or_insert_with(|| {
            let module = Module::from_elf(std::fs::read(&mapping.path).ok()?.into(), None).ok()?;
            (module.arch() == debugger.arch).then(|| module.hiding(self.hidden))
        });
        if module.is_some() {
            self.mappings.push(mapping);
        }
    }

    pub fn describe(&mut self, address: u64) -> String {
        let path = self.mapping_at(address).map(|mapping| mapping.path.clone()).unwrap_or_default();
        match self.locate(RuntimeAddress(address)) {
            Location::Code { address, .. } => {
                format!("{}+{:#x}", path.rsplit('/').next().unwrap(), address.0)
            }
            _ => format!("{address:#x}"),
        }
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.addresses.contains(&address))
    }
}

impl AddressSpace for Process {
    fn locate(&mut self, RuntimeAddress(address): RuntimeAddress) -> Location<'_> {
        let found = self.mapping_at(address).and_then(|mapping| {
            let module = self.modules[&mapping.path].as_ref()?;
            let offset = FileOffset(address - mapping.addresses.start + mapping.offset);
            Some(Location::Code { module, address: module.address_of(offset)? })
        });
        found.unwrap_or(Location::Unmapped)
    }
}
