//! What the tests of all views share.

use stackwire_profile::examples::Builder;
use stackwire_profile::listing::{Disassembler, Instruction, Listing};
use stackwire_profile::{LocationId, Module, Point, Profile, Symbol, Track};

use crate::query::filter::Filter;
use crate::query::selection::Selection;

pub fn everything(profile: &Profile) -> Selection<'_> {
    Selection::new(profile, &Filter::default()).unwrap()
}

pub fn written<E: std::fmt::Debug>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// A report as a script sees it.
pub fn parsed(report: impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(report).unwrap()
}

/// `render` works at line 2, calls `checksum` at line 3, and calls itself twice over at line 5.
pub fn planted() -> Profile {
    let mut builder = Builder::new();
    builder.add("main;hot", 6).add("main;call;checksum", 3).add("main;again;again;again", 1);
    let mut profile = builder.finish();
    for location in [1, 2, 4].map(LocationId) {
        let symbol = profile.stacks.symbols(location)[0].clone();
        profile
            .stacks
            .set_symbols(location, vec![Symbol { function: Some("render".into()), ..symbol }]);
    }
    profile
}

/// A level that was read after each of so many tenths of a second.
pub fn track(name: &str, unit: &str, ticks: u64, value: impl Fn(u64) -> f64) -> Track {
    let point = |tick: u64| {
        let [from_ns, offset_ns] = [tick, tick + 1].map(|tick| tick * 100_000_000);
        Point { from_ns, offset_ns, value: value(tick), weight: 1.0 }
    };
    let points = (0..ticks).map(point).collect();
    Track { name: name.into(), unit: unit.into(), points, ..Track::default() }
}

/// An instruction at each address that is asked about.
pub struct FakeCode<'a>(pub &'a Profile);

impl Disassembler for FakeCode<'_> {
    fn list(&mut self, _: &Module, addresses: &[u64]) -> Result<Listing, String> {
        let stacks = &self.0.stacks;
        let instructions = addresses.iter().map(|&address| {
            let location = stacks.locations().iter().position(|it| it.address == address).unwrap();
            let symbols = stacks.symbols(LocationId(location as u32)).into();
            Instruction { address, size: 4, text: format!("add r0, #{location}"), symbols }
        });
        Ok(Listing { instructions: instructions.collect(), built: None })
    }
}

pub struct NoCode;

impl Disassembler for NoCode {
    fn list(&mut self, module: &Module, _: &[u64]) -> Result<Listing, String> {
        Err(format!("{} is not on this machine", module.path))
    }
}
