//! Unpacks Debian's packages for another architecture, without root and without running them.

use anyhow::{Context, Result, bail};
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

/// The release that guests are made from.
pub const SUITE: &str = "bookworm";
/// A release's security updates leave the mirrors before the release itself does.
const WITHOUT_SECURITY: &str = "--setup-hook=sed -i /-security/d \"$1/etc/apt/sources.list\"";

/// Unpacks `packages`, and those that they depend on, into `root`, which is empty or missing.
///
/// `arch` is Debian's name: `armhf`, `armel`, `arm64` or `amd64`.
pub fn unpack(arch: &str, packages: &[&str], root: &Path) -> Result<()> {
    unpack_from(SUITE, arch, packages, root)
}

pub fn unpack_from(suite: &str, arch: &str, packages: &[&str], root: &Path) -> Result<()> {
    let mut command = Command::new("mmdebstrap");
    let release = suite.trim_end_matches("-backports");
    if release != suite {
        let add_source = format!("sed -i '1{{p;s/ {release} / {suite} /}}'");
        command.arg(format!("--setup-hook={add_source} \"$1/etc/apt/sources.list\""));
        command.arg(format!("--aptopt=APT::Default-Release \"{suite}\""));
    }
    command
        .args(["--variant=extract", "--mode=chrootless", "--format=directory"])
        // The check guards against maintainer scripts, and extracting runs none.
        .arg("--skip=check/chrootless")
        .arg(format!("--arch={arch}"))
        .arg(format!("--include={}", packages.join(",")))
        .args((suite != SUITE).then_some(WITHOUT_SECURITY))
        .arg(release)
        .arg(root)
        .args(std::env::var_os("STACKWIRE_DEBIAN_MIRROR"))
        .stdin(Stdio::null());
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "`mmdebstrap`, which fetches Debian's packages, is not installed. \
             Install it with `sudo apt-get install mmdebstrap debian-archive-keyring`."
        ),
        result => result.context("cannot run mmdebstrap")?,
    };
    if !output.status.success() {
        bail!(
            "cannot fetch Debian's {} for {arch}. Check the network, or name a mirror in \
             STACKWIRE_DEBIAN_MIRROR. mmdebstrap said:\n{}",
            packages.join(", "),
            crate::text::tail(&output.stderr, 15),
        );
    }
    Ok(())
}
