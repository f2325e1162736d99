//! A process's code at one moment, as the unwinder asks for it.

use stackwire_unwind::{AddressSpace, Arch, Location, RuntimeAddress};

use crate::Store;
use crate::binaries::{Binaries, Kind};
use crate::generated::Lookup;
use crate::timeline::Maps;

/// A process at a time.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub maps: Maps<'a>,
    pub pid: u32,
    pub time: u64,
}

pub struct Space<'s, 'a> {
    pub at: Moment<'s>,
    pub arch: Arch,
    pub binaries: &'s mut Binaries<'a>,
    pub store: &'s mut Store,
}

impl AddressSpace for Space<'_, '_> {
    fn locate(&mut self, RuntimeAddress(address): RuntimeAddress) -> Location<'_> {
        let Some(map) = self.at.maps.find(address) else { return Location::Unmapped };
        let absent = match self.binaries.kind(map) {
            Kind::File => Location::Missing,
            Kind::Vdso => Location::MissingVdso,
            Kind::Probes => return Location::ReturnProbe,
            Kind::Stubs(_) => return Location::Generated { function: None },
            Kind::Generated => {
                let function = match self.binaries.generated_at(self.at.pid, self.at.time, address)
                {
                    Lookup::Named { piece, .. } => Some(piece.start),
                    _ => None,
                };
                return Location::Generated { function };
            }
        };
        let (binary, address) = self.binaries.locate(map, address, self.arch, self.store);
        binary.module.as_ref().map_or(absent, |module| Location::Code { module, address })
    }

    fn mappings(&self) -> Option<u64> {
        Some(self.at.maps.number)
    }

    fn exported(&mut self, symbol: &str) -> Option<RuntimeAddress> {
        self.at
            .maps
            .own()
            .iter()
            .find_map(|map| self.binaries.exported(map, symbol, self.arch, self.store))
            .map(RuntimeAddress)
    }
}
