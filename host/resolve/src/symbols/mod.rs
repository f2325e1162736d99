//! Finding binaries and their debug files, and naming addresses in them.

mod archives;
pub mod build_trees;
pub mod code;
mod debuginfod;
mod demangle;
mod dies;
mod dwarf;
mod dwarf_bytes;
mod elf_file;
mod finder;
mod index;
mod inlining;
mod kallsyms;
mod kernel;
mod lookup;
mod names;
mod on_disk;
mod packages;
mod patching;
mod probing;
mod signature;
mod split_dwarf;
mod sysroot;
mod table;

pub use demangle::demangle;
pub(crate) use elf_file::peek;
pub use finder::{Finder, Found, Remote, Wanted};
pub use kallsyms::Kallsyms;
pub use kernel::KernelNames;
pub use lookup::Entry;
pub use names::Names;
pub use patching::Purpose;
pub use probing::{Point, Points};

/// What a binary is matched by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// In hex.
    BuildId(String),
    /// Of its code, for a file without a build id.
    ContentHash(u64),
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
