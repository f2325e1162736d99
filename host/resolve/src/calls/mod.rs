//! Timed calls: from the hits of their probes to spans.

mod pairing;
mod return_probes;
mod stepping;
#[cfg(test)]
mod tests;

pub use pairing::{Calls, Occasion};
pub use return_probes::ReturnProbes;
pub use stepping::Stepping;
