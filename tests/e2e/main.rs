//! End-to-end tests: the built command against real kernels in QEMU.
//!
//! They are one program, so that they can share guests. Each topic is a module.

mod any_kernel;
mod counts;
mod disturbance;
mod events;
mod flight;
mod harness;
mod import;
mod install;
mod lab;
mod links;
mod load;
mod old_kernels;
mod patches;
mod programs;
mod ptrace;
mod qemu;
mod record;
mod sched;
mod serial;
mod sharing;
mod symbols;
mod top;
mod trace;
mod unwinding;
mod views;
