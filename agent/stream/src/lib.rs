//! What a recording stores of a capture: records, and their codec.
//!
//! Released recordings hold these bytes, so their meaning changes only with the format's version.
//! docs/recording-format.md specifies them.

mod arch;
pub mod call;
pub mod census;
pub mod codec;
pub mod crash;
pub mod elf;
pub mod kind;
pub mod mark;
pub mod marker;
mod payload;
pub mod readings;
pub mod record;
pub mod spool;
pub mod stack_page;

pub use arch::Arch;
pub use payload::{Departure, pointees};
