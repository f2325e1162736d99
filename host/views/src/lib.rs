//! From a [`Profile`](stackwire_profile::Profile) to an answer.
//!
//! Each module uses only those before it: [`style`], [`query`], [`json`], [`sched`], [`text`], [`explain`],
//! `flame`, [`diff`] and [`export`]. They write to what they are given, and know nothing of boards.

#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

pub mod crash;
pub mod diff;
pub mod explain;
pub mod export;
pub mod flame;
pub mod json;
pub mod query;
pub mod sched;
pub mod stacks;
pub mod style;
#[cfg(test)]
mod testing;
pub mod text;
