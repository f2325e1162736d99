//! The unwind tables that compilers write.

mod cfi;
mod exidx;
mod scalable;

pub(crate) use cfi::{Cfi, Flavor};
pub(crate) use exidx::Exidx;
