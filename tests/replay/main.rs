//! Raw streams from real kernels, unwound and named afresh by the built command. No guest boots.
//!
//! Each test says how its stream is made, and `cargo xtask streams` makes it again. So a count or a
//! share here is one of a fixed input, and never fails by chance.

mod annotate;
mod beyond_the_dump;
mod core_files;
mod crashes;
mod explain;
mod fibers;
#[path = "../harness/mod.rs"]
pub mod harness;
mod heap;
mod import;
mod index;
mod old_kernels;
mod page;
mod programs;
mod roots;
mod sched;
mod spans;
mod sql;
mod streams;
mod symbols;
mod tracks;
mod unwinding;
mod views;
mod weights;
mod xruns;
