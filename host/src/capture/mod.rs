//! Running a job on a board, and keeping what the agent sends.

mod changes;
pub mod count;
mod coverage;
mod follow;
mod intake;
mod job;
mod session;
mod survey;
mod tally;
mod usage;

pub use job::{JobArgs, failure_of};
pub use session::{LostWhileHeld, Options, Recorded, record};
