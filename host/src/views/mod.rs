//! Everything that reads a [`Profile`](crate::profile::Profile).
//!
//! A [`filter`] picks samples, a [`selection`] weighs them, and a [`tree`] sums them by call path.
//! Reports and exports are drawn from those three.

pub mod branches;
#[cfg(test)]
pub mod builder;
pub mod diff;
pub mod export;
pub mod filter;
pub mod flame;
pub mod frames;
pub mod functions;
pub mod health;
pub mod info;
pub mod lines;
pub mod moment;
pub mod report;
pub mod sched;
pub mod schedule;
pub mod script;
pub mod selection;
pub mod sources;
pub mod stat;
pub mod summary;
pub mod text;
pub mod top;
pub mod trace;
pub mod tree;
