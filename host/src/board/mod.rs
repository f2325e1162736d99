//! What a board is and can do. [`facts`], [`cores`], [`spec`] and [`refusal`] are plain data; the rest asks it.

pub mod abilities;
pub mod clock;
pub mod cores;
mod device;
pub mod doctor;
pub mod events;
pub mod facts;
pub mod kernel;
pub mod modules;
pub mod pmu;
pub mod processes;
pub mod refusal;
pub mod script;
pub mod spec;
mod throttling;
pub mod tracing_rights;
pub mod tracks;
pub mod users;

pub use device::{Device, parse_cpu_list};
