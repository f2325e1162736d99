//! A lab guest's files: Debian's binaries, two accounts, and the configuration that they need.

use crate::cache;
use crate::run::Run;
use anyhow::Result;
use stackwire_boards::Arch;
use stackwire_emulator::DebianRoot;
use stackwire_emulator::cpio::Archive;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const ROOT_PASSWORD: &str = "root-secret";
/// The account that is not root. It may use sudo, with its password.
pub const USER: &str = "user";
pub const USER_PASSWORD: &str = "user-secret";
/// Another account with the same password, whose sudo never asks for it.
pub const TRUSTED_USER: &str = "trusted";

const PACKAGES: [&str; 11] = [
    "dropbear-bin",
    "libstdc++6",
    "linux-perf",
    "lua5.4",
    "openssh-server",
    "rt-tests",
    "sqlite3",
    "strace",
    "sudo",
    "tcpdump",
    "xz-utils",
];

/// The ARMv5 machine has little memory.
const FEW_PACKAGES: [&str; 5] = ["dropbear-bin", "lua5.4", "sqlite3", "strace", "xz-utils"];

const PASSWD: &str = "\
root:x:0:0::/root:/bin/sh
user:x:1000:1000::/home/user:/bin/sh
trusted:x:1001:1001::/home/trusted:/bin/sh
sshd:x:100:65534::/run/sshd:/bin/false
tcpdump:x:101:65534::/run:/bin/false
";
const GROUP: &str = "root:x:0:\nuser:x:1000:\ntrusted:x:1001:\nnogroup:x:65534:\n";
/// MD5, because a stronger hash takes seconds on an emulated core.
const SHADOW: &str = "\
root:$1$lab$OSuOnXBJX9VXRYJVxfeQ51:1::::::
user:$1$lab$tauft1Gb.B.hSINesnrIC0:1::::::
trusted:$1$lab$tauft1Gb.B.hSINesnrIC0:1::::::
";
const SUDOERS: &str = "\
Defaults !fqdn, !lecture, timestamp_timeout=0
root ALL=(ALL) ALL
user ALL=(ALL) ALL
trusted ALL=(ALL) NOPASSWD: ALL
";
const PAM: &str = "\
auth required pam_unix.so nodelay
account required pam_permit.so
session required pam_permit.so
";
const SSHD_CONFIG: &str = "Port 2222\nHostKey /etc/ssh/key\nPermitRootLogin yes\n";

pub fn debian_root(arch: Arch) -> Result<DebianRoot> {
    DebianRoot::get(&cache(), arch, if arch == Arch::Armel { &FEW_PACKAGES } else { &PACKAGES })
}

/// The private key that every account of every guest accepts.
pub fn key() -> Result<PathBuf> {
    let folder = cache().folder("ssh", |folder| {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f"]);
        keygen.arg(folder.join("key")).run()
    })?;
    Ok(folder.join("key"))
}

/// What is added to Debian's files at each boot.
pub fn overlay(arch: Arch, login_prompt: bool) -> Result<Archive> {
    let mut files = Archive::default();
    if arch == Arch::Aarch64 {
        files.tree(&libraries_for_32_bit_programs()?)?;
    }
    files.file("init", 0o755, include_str!("../../lab/init"));
    for folder in ["etc", "etc/dropbear", "etc/pam.d", "etc/ssh", "home", "w"] {
        files.folder(folder, 0o755);
    }
    files.file("etc/passwd", 0o644, PASSWD);
    files.file("etc/group", 0o644, GROUP);
    files.file("etc/shadow", 0o600, SHADOW);
    files.file("etc/hosts", 0o644, "127.0.0.1 localhost board\n");
    files.file("etc/sudoers", 0o440, SUDOERS);
    files.file("etc/pam.d/sudo", 0o644, PAM);
    files.file("etc/pam.d/other", 0o644, PAM);
    files.file("etc/ssh/sshd_config", 0o644, SSHD_CONFIG);
    files.file("etc/ssh/key", 0o600, fs::read(key()?)?);
    if login_prompt {
        files.file("etc/login-prompt", 0o644, "");
    }
    let public_key = fs::read(key()?.with_extension("pub"))?;
    for home in ["root", "home/user", "home/trusted"] {
        files.folder(home, 0o755);
        files.folder(&format!("{home}/.ssh"), 0o755);
        files.file(&format!("{home}/.ssh/authorized_keys"), 0o644, &public_key);
    }
    for script in ["load.sql", "load.lua"] {
        let contents = fs::read(super::workloads().join(script))?;
        files.file(&format!("w/{script}"), 0o644, contents);
    }
    Ok(files)
}

fn libraries_for_32_bit_programs() -> Result<PathBuf> {
    let copy = |folder: &Path| {
        let libraries = "lib/ld-linux-armhf.so.3 lib/*/ld-linux-armhf.so.3 lib/*/libc.so.6 \
                         lib/*/libm.so.6 lib/*/libgcc_s.so.1 usr/lib/*/libstdc++.so.6*";
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("cp -P --parents {libraries} \"$0\"")]);
        let root = debian_root(Arch::Arm)?.tree();
        shell.arg(folder).current_dir(root).run()
    };
    cache().folder("roots/armhf-libraries", copy)
}
