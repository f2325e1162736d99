//! Requests, replies and the console's framing, and the filters that the host asks the agent for.
//!
//! A host only ever talks to the agent that it embeds, so all of this may change in any release.

pub mod attr;
pub mod calls;
pub mod extras;
pub mod flight;
pub mod lean;
pub mod line;
pub mod load;
pub mod message;
pub mod packed;
pub mod patches;
pub mod steady;
pub mod tracks;
pub mod wire;
