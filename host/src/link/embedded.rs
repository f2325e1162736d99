//! The agents that this program carries inside it.

use anyhow::{Result, bail};

#[derive(Clone, Copy)]
pub struct Executable(pub &'static [u8]);

static ARMV7: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent-armv7"));
static AARCH64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent-aarch64"));
static X86_64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent-x86_64"));

impl Executable {
    /// The agent for what `uname -m` prints. It matches the kernel, whatever user space is.
    pub fn for_machine(machine: &str) -> Result<Self> {
        Ok(Self(match machine {
            "armv7l" | "arm" => ARMV7,
            "aarch64" | "arm64" | "armv8l" => AARCH64,
            "x86_64" => X86_64,
            _ => bail!(
                "the board's architecture is `{machine}`, and stackwire has agents only for \
                 little-endian armv7, aarch64 and x86-64"
            ),
        }))
    }

    /// It changes with the contents, so an agent from another release is never run.
    pub fn file_name(self) -> String {
        format!("agent-{:08x}", crc32fast::hash(self.0))
    }
}
