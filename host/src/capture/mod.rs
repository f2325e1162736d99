//! Running a job on a board, and keeping what the agent sends.

mod changes;
pub mod count;
mod coverage;
pub mod detached;
mod follow;
mod heap;
mod intake;
mod job;
mod marks;
mod neighbours;
mod probes;
mod session;
mod setup;
mod slices;
mod streams;
mod survey;
mod tally;
mod usage;

pub use heap::LIBRARY as HEAP_LIBRARY;
pub use job::{JobArgs, failure_of, parse_milliseconds};
pub use session::{LostWhileHeld, Options, Recorded, record};
pub use slices::Slice;
