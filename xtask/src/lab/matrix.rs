//! The kernel matrix: Debian's oldest and newest kernels, on both architectures.

use super::{Arch, Kernel, Spec};
use anyhow::{Context, Result};
use stackwire_emulator::DebianKernel;

/// It tells the tests which of these to boot.
pub const VARIABLE: &str = "STACKWIRE_KERNEL";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Release {
    pub name: &'static str,
    suite: &'static str,
    flavour: &'static str,
}

impl Release {
    pub const OLDEST_ARM: Self = Self::new("oldest-arm", "bullseye", "armmp");
    /// Pages of 16 KiB, and addresses of 47 bits on a core without LPA2.
    pub const LARGE_PAGES: Self = Self::new("16k-arm64", "trixie", "arm64-16k");
    pub const ALL: [Self; 5] = [
        Self::OLDEST_ARM,
        Self::new("oldest-arm64", "bullseye", "arm64"),
        Self::new("newest-arm", "trixie-backports", "armmp"),
        Self::new("newest-arm64", "trixie-backports", "arm64"),
        Self::LARGE_PAGES,
    ];

    const fn new(name: &'static str, suite: &'static str, flavour: &'static str) -> Self {
        Self { name, suite, flavour }
    }

    pub fn named(name: &str) -> Result<Self> {
        let names = || Self::ALL.map(|release| release.name).join(", ");
        let found = Self::ALL.into_iter().find(|release| release.name == name);
        found.with_context(|| format!("no kernel `{name}`. These exist: {}", names()))
    }

    /// The one that `cargo xtask soak --kernel` has named.
    pub fn chosen() -> Result<Option<Self>> {
        std::env::var(VARIABLE).ok().map(|name| Self::named(&name)).transpose()
    }

    pub fn arch(self) -> Arch {
        if self.flavour == "armmp" { Arch::Arm } else { Arch::Aarch64 }
    }

    pub fn fetch(self) -> Result<DebianKernel> {
        DebianKernel::of_suite(&crate::cache(), self.suite, self.arch(), self.flavour)
    }

    /// Two cores of QEMU's virt machine.
    pub fn spec(self) -> Spec {
        let machine = if self.arch() == Arch::Arm { Spec::a15() } else { Spec::aarch64() };
        // A Cortex-A53 has no such pages. This core also signs its return addresses.
        let cpu = (self == Self::LARGE_PAGES).then_some("max,pauth-impdef=on,sve=off,lpa2=off");
        Spec { kernel: Kernel::Release(self), cpu, ..machine }
    }
}
