//! Deciding what to ask of the agent, and keeping what it sends. All policy lives here.

mod abilities;
mod abridge;
mod args;
mod budget;
mod clock;
pub mod count;
mod device;
pub mod doctor;
pub mod events;
mod fallback;
pub mod fetch;
mod flight;
mod follow;
mod job;
mod kernel;
pub mod offer;
mod plan;
mod pmu;
mod refusal;
mod remote;
pub mod sched;
mod session;
mod slow_link;
pub mod trace;

pub use args::{EventArgs, JobArgs, SamplingArgs};
pub use device::Device;
pub use flight::FlightArgs;
pub use job::failure_of;
pub use plan::Planner;
pub use session::{Options, Recorded, record};
