//! End-to-end tests: the built command against real kernels in QEMU.
//!
//! They are one program, so that they can share guests. Each topic is a module. A test that is
//! long, or that a busy host can fail, is `#[ignore]`d, and `cargo xtask soak` runs it.

mod any_kernel;
mod calls;
mod core_files;
mod counts;
mod crashes;
mod detached;
mod disturbance;
mod events;
mod explain;
mod flight;
mod harm;
#[path = "../harness/mod.rs"]
pub mod harness;
mod heap;
mod install;
mod jobs;
mod kernel_log;
mod kernel_patches;
mod lab;
mod links;
mod load;
mod locks;
mod logins;
mod model;
mod old_kernels;
mod patches;
mod programs;
mod ptrace;
mod qemu;
mod quiet;
mod record;
mod roots;
mod sched;
mod serial;
mod sharing;
mod spans;
mod stacks;
mod symbols;
mod top;
mod trace;
mod tracks;
mod unwinding;
mod xruns;
