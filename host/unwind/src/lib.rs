//! Turns code bytes, registers and a stack into frames, with no I/O.
//!
//! A [`Module`] is one binary, shared between threads. An [`Unwinder`] walks one [`Stack`] at a
//! time, and asks an [`AddressSpace`] which module lies at each address.

mod address;
mod analysis;
mod bytes;
mod cache;
mod call_site;
mod calls;
mod decode;
mod elf;
mod frame;
mod go;
mod lazy_binder;
pub mod measure;
mod memo;
mod module;
pub mod patching;
pub mod probing;
mod registers;
mod rule;
pub mod sections;
mod signal;
mod source;
mod stack;
mod tables;
mod thread_start;
mod thumb1_switch;
mod unwinder;
mod walk;
mod x86;

pub use address::{AddressSpace, ElfAddress, FileOffset, Location, RuntimeAddress};
pub use analysis::{KERNEL_HELPERS, Startup};
pub use bytes::Bytes;
pub use frame::{End, Frame, FrameKind, Via};
pub use memo::Memo;
pub use module::{Damage, Function, GoFrame, Hidden, Module};
pub use registers::Registers;
pub use stack::Stack;
pub use stackwire_stream::Arch;
pub use unwinder::{Cut, Fiber, FrameId, Leaf, Unwinder};
