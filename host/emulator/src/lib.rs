//! Prepares Debian guests and boots them in QEMU.

mod cache;
pub mod debian;
mod text;

pub use cache::{Cache, fingerprint};
