//! End-to-end tests: the built command against real kernels in QEMU.
//!
//! They are one program, so that they can share guests. Each topic is a module.

// A toolbox: a helper may have no user for a while.
#[allow(dead_code, unused_imports)]
mod harness;

mod events;
mod import;
mod install;
mod lab;
mod links;
mod load;
mod old_kernels;
mod patches;
mod record;
mod symbols;
mod unwinding;
mod top;
mod views;
mod qemu;
mod serial;
mod symbols;
mod top;
mod views;
