//! The unwind tables that compilers write.

mod cfi;
mod exidx;

pub(crate) use cfi::{Cfi, Flavor};
pub(crate) use exidx::Exidx;
