//! The libraries of the replay tests' programs. Their streams fit only these very files.
//!
//! Debian updates a release's own libraries, but not the copies that come with its cross compilers.

use std::path::{Path, PathBuf};

use anyhow::Result;
use stackwire_emulator::{debian, fingerprint};

use super::{Arch, Guest, gnu_triple};
use crate::cache;

const SUITE: &str = "bookworm";
const PACKAGES: [&str; 8] = [
    "libc6-armel-cross=2.36-8cross1",
    "libc6-armhf-cross=2.36-8cross1",
    "libc6-arm64-cross=2.36-8cross1",
    "libgcc-s1-armel-cross=12.2.0-14cross1",
    "libgcc-s1-armhf-cross=12.2.0-14cross1",
    "libgcc-s1-arm64-cross=12.2.0-14cross1",
    "libstdc++6-armhf-cross=12.2.0-14cross1",
    "libstdc++6-arm64-cross=12.2.0-14cross1",
];

/// A root file system that has them where [`install`] puts them on a guest.
pub fn root() -> Result<PathBuf> {
    let name = format!("roots/pinned-{}", fingerprint(PACKAGES));
    cache().folder(&name, |folder| debian::unpack_from(SUITE, "amd64", &PACKAGES, folder))
}

fn folder(arch: Arch) -> String {
    format!("usr/{}/lib", gnu_triple(arch))
}

/// The libraries' paths below the root. The first is the loader.
pub fn libraries(arch: Arch) -> Vec<PathBuf> {
    let names: &[_] = match arch {
        Arch::Armel => &["ld-linux.so.3"],
        Arch::Arm => &["ld-linux-armhf.so.3", "libstdc++.so.6"],
        Arch::Aarch64 => &["ld-linux-aarch64.so.1", "libstdc++.so.6"],
    };
    let names = names.iter().chain(&["libc.so.6", "libm.so.6", "libgcc_s.so.1"]);
    names.map(|name| Path::new(&folder(arch)).join(name)).collect()
}

/// They make a program use these libraries, and not the guest's own.
pub fn linker_flags(arch: Arch) -> String {
    let (loader, folder) = (&libraries(arch)[0], folder(arch));
    format!("-Wl,--dynamic-linker=/{},--disable-new-dtags,-rpath,/{folder}", loader.display())
}

pub fn install(guest: &Guest, arch: Arch) -> Result<()> {
    for library in libraries(arch) {
        let path = format!("/{}", library.display());
        if guest.sh(&format!("[ -e '{path}' ]")).is_err() {
            guest.push_to(&root()?.join(library), &path)?;
        }
    }
    Ok(())
}
