//! Installs the Debian packages that the chores need.

use crate::run::Run;
use anyhow::{Context, Result};
use std::process::Command;

/// Enough to build the agents and to boot Debian's own kernel.
pub const DEMO: &[&str] = &[
    "debian-archive-keyring",
    "device-tree-compiler",
    "mmdebstrap",
    "openssh-client",
    "qemu-system-arm",
];

/// What the tests and benchmarks need besides.
pub const TESTS: &[&str] = &[
    "bc",
    "bison",
    "chromium",
    "clang",
    "cpio",
    "crossbuild-essential-arm64",
    "crossbuild-essential-armhf",
    "curl",
    "debuginfod",
    "dwz",
    "e2fsprogs",
    "flex",
    "fonts-dejavu-core",
    "git",
    "golang-go",
    "iproute2",
    "libssl-dev",
    "linux-perf",
    "lld",
    "mold",
    "nodejs",
    "patch",
    "python3-pip",
    "procps",
    "qemu-user",
    "ser2net",
    "shellcheck",
    "tmux",
    "xz-utils",
];

/// Installs those of `packages` that are missing, and says so.
pub fn install(packages: &[&str]) -> Result<()> {
    let missing = missing(packages)?;
    if missing.is_empty() {
        return Ok(());
    }
    let is_root = Command::new("id").arg("-u").read()?.trim() == "0";
    let how = if is_root { "apt-get" } else { "sudo apt-get" };
    eprintln!("Installing with {how}: {}", missing.join(" "));
    let apt_get = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command.args(["-o", "DPkg::Lock::Timeout=600"]);
        command
    };
    // One unreachable third-party source fails the update, though Debian's own lists arrived.
    if let Err(error) = apt_get().arg("update").run() {
        eprintln!("warning: {error}");
    }
    let install = ["install", "--yes", "--no-install-recommends"];
    apt_get().args(install).args(missing).run()
}

fn missing<'a>(packages: &[&'a str]) -> Result<Vec<&'a str>> {
    let known = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .context("the lab needs Debian, or a system derived from it")?;
    let installed = |name: &str| {
        let mut lines = known.lines();
        lines.any(|line| line.strip_prefix("installed ") == Some(name))
    };
    Ok(packages.iter().copied().filter(|p| !installed(p)).collect())
}
