//! What all views ask of a profile.
//!
//! A [`filter`] picks samples, a [`selection`] weighs them, and a [`tree`] sums them by call path.

pub mod annotation;
pub mod bends;
pub mod branches;
pub mod cost;
mod during;
pub mod filter;
pub mod frames;
pub mod functions;
pub mod futexes;
pub mod groups;
pub mod health;
pub mod heap;
pub mod interpreters;
pub mod job;
pub mod lines;
pub mod lookup;
pub mod moment;
pub mod names;
pub mod numbering;
pub mod own_code;
pub mod phases;
pub mod schedule;
pub mod selection;
pub mod sources;
mod start_up;
pub mod tally;
pub mod tracks;
pub mod tree;
pub mod weights;
