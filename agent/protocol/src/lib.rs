//! Messages, framing and the sample codec that the agent and the host share.
//!
//! A host only ever talks to the agent that it embeds, so [`message`] can change freely.
//! [`record`] and [`codec`] are also what recordings hold: they only grow.

pub mod attr;
pub mod calls;
pub mod codec;
pub mod elf;
pub mod flight;
pub mod lean;
pub mod line;
pub mod message;
pub mod record;
pub mod wire;
