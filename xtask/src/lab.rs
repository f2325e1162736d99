//! QEMU guests with real kernels, Dropbear and Debian's binaries, for tests and benchmarks.

pub mod corpus;
mod disk;
mod guest;
mod kernel;
pub mod matrix;
mod pc;
pub mod pinned;
mod relay;
mod rootfs;
pub mod sound;
mod spec;
mod trixie;
mod workload;

pub use disk::{Disk, Init};
pub use guest::{AGENT_PIDS, Guest};
pub use kernel::{Build, Kernel};
pub use matrix::Release;
pub use pc::Pc;
pub use relay::{Cable, Relay};
pub use rootfs::{ROOT_PASSWORD, TRUSTED_USER, USER, USER_PASSWORD, debian_root};
pub use spec::Spec;
pub use stackwire_boards::Arch;
pub use stackwire_emulator::Clock;
pub use workload::{Workload, debian_library, musl_loader};

use anyhow::Result;
use stackwire_emulator::DebianKernel;
use std::path::PathBuf;

/// The prefix of Debian's cross tools, as in `arm-linux-gnueabihf-strip`.
pub fn gnu_triple(arch: Arch) -> &'static str {
    match arch {
        Arch::Arm => "arm-linux-gnueabihf",
        Arch::Armel => "arm-linux-gnueabi",
        Arch::Aarch64 => "aarch64-linux-gnu",
    }
}

pub fn workloads() -> PathBuf {
    crate::workspace().join("tests/workloads")
}

/// Fetches and builds what CI's tests boot, so that none waits for it in silence.
pub fn prepare() -> Result<()> {
    for (arch, flavour) in [(Arch::Arm, "armmp"), (Arch::Aarch64, "arm64")] {
        debian_root(arch)?;
        DebianKernel::get(&crate::cache(), arch, flavour)?;
    }
    Build::FOR_CI.iter().try_for_each(|build| build.folder().map(drop))
}
