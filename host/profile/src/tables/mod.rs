//! The rows of a [profile](crate::Profile). Every table is in time order, and its times are offsets
//! from the start of the recording.

pub mod allocations;
pub mod blocking;
#[cfg(unix)]
mod clues;
pub mod crashes;
mod gaps;
mod instants;
mod samples;
pub mod schedule;
mod slices;
pub mod spans;
mod tracks;
mod xruns;

#[cfg(unix)]
pub use clues::{Clue, ClueKind, Clues};
pub use gaps::{Gap, Gaps, LossCause};
pub use instants::{Instant, Origin};
pub use samples::{Context, Sample, StackSource};
pub use slices::{Slice, Slices, ThreadState, between};
pub use tracks::{Meaning, Point, Track};
pub use xruns::Xrun;
