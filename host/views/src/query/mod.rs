//! What all views ask of a profile.
//!
//! A [`filter`] picks samples, a [`selection`] weighs them, and a [`tree`] sums them by call path.

pub mod branches;
pub mod filter;
pub mod frames;
pub mod functions;
pub mod health;
pub mod lines;
pub mod moment;
pub mod schedule;
pub mod selection;
pub mod sources;
pub mod tree;
