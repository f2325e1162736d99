//! `cargo xtask dist`: a tarball and a .deb of the host, with the agents inside it.

use crate::lab::{Guest, Spec};
use crate::run::{Run, cargo};
use crate::{cross, packages, target_folder, workspace};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each shell, and where it looks for completions under a prefix.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/stackwire"),
    ("fish", "share/fish/vendor_completions.d/stackwire.fish"),
    ("zsh", "share/zsh/vendor-completions/_stackwire"),
];

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn run(and_check: bool) -> Result<()> {
    packages::install(packages::DEMO)?;
    cross::check_sizes()?;
    let built = package(&crate::build_host("release")?, &target_folder().join("dist"))?;
    println!("{}\n{}", built.tarball.display(), built.deb.display());
    if and_check { check(&built) } else { Ok(()) }
}

/// Packs the command `host` into the folder `out`.
pub fn package(host: &Path, out: &Path) -> Result<Packages> {
    fs::create_dir_all(out)?;
    let scratch = tempfile::tempdir()?;
    let (root, prefix) = (scratch.path(), scratch.path().join("usr"));
    lay_out(host, &prefix)?;
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root).run()?;

    let name = format!("stackwire-{VERSION}-{}-linux", std::env::consts::ARCH);
    let tarball = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--owner=0", "--group=0", "--sort=name"]);
    tar.arg(format!("--transform=s/^usr/{name}/")).arg("--file").arg(&tarball);
    tar.arg("--directory").arg(root).arg("usr").run()?;

    let arch = Command::new("dpkg").arg("--print-architecture").read()?;
    let deb = out.join(format!("stackwire_{VERSION}_{}.deb", arch.trim()));
    write(&root.join("DEBIAN/control"), control(host, arch.trim())?)?;
    Command::new("chmod").arg("755").arg(root.join("DEBIAN")).run()?;
    let mut dpkg_deb = Command::new("dpkg-deb");
    dpkg_deb.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(root).arg(&deb).read()?;
    Ok(Packages { tarball, deb })
}

fn lay_out(host: &Path, prefix: &Path) -> Result<()> {
    let docs = prefix.join("share/doc/stackwire");
    let manual = prefix.join("share/man/man1");
    for folder in [&prefix.join("bin"), &docs, &manual] {
        fs::create_dir_all(folder)?;
    }
    fs::copy(host, prefix.join("bin/stackwire"))?;
    for (shell, path) in COMPLETIONS {
        write(&prefix.join(path), Command::new(host).args(["completions", shell]).read()?)?;
    }
    Command::new(host).arg("manual").arg(&manual).run()?;
    Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(manual).run()?;

    let mut copy = Command::new("cp");
    copy.current_dir(workspace()).args(["-R", "README.md", "LICENSE-APACHE", "LICENSE-MIT"]);
    copy.args(["boards", "docs", "kernel-patches"]).arg(&docs).run()?;
    write(&docs.join("copyright"), copyright()?)
}

fn copyright() -> Result<String> {
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--package=stackwire", "--package=stackwire-agent"]);
    let tree = tree.args(["--edges=normal,no-proc-macro", "--prefix=none", "-f{p}: {l}"]).read()?;
    let mut crates: Vec<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    crates.retain(|line| !line.is_empty() && !line.starts_with("stackwire"));
    crates.sort_unstable();
    crates.dedup();
    Ok(format!(
        "stackwire is under LICENSE-MIT or LICENSE-APACHE, at your choice.\n\
         kernel-patches/ is under GPL-2.0.\n\n\
         The agents contain musl (MIT) and parts of libgcc (GPL-3.0 with the GCC runtime library\n\
         exception). The program also contains Rust's standard library and these crates:\n\n{}\n",
        crates.join("\n"),
    ))
}

fn control(host: &Path, arch: &str) -> Result<String> {
    let needs = Command::new("readelf").arg("--version-info").arg(host).read()?;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok();
    let glibc = needs.split_whitespace().filter_map(minor).max().context("it has no glibc")?;
    Ok(format!(
        "Package: stackwire\nVersion: {VERSION}\nArchitecture: {arch}\n\
         Maintainer: The stackwire project\nSection: devel\nPriority: optional\n\
         Installed-Size: {}\nDepends: libc6 (>= 2.{glibc}), libgcc-s1\n\
         Recommends: openssh-client\n\
         Suggests: qemu-system-arm, mmdebstrap, debian-archive-keyring, e2fsprogs\n\
         Description: profiler for embedded ARM Linux\n \
         Records whole call stacks from a board over SSH or a serial line, with\n \
         nothing installed on the board, and unwinds and names them on the host.\n",
        host.metadata()?.len() / 1024,
    ))
}

fn write(path: &Path, contents: String) -> Result<()> {
    fs::create_dir_all(path.parent().context("it is in a folder")?)?;
    Ok(fs::write(path, contents)?)
}

impl Packages {
    /// Unpacks both under `folder`, and returns their two prefixes.
    pub fn unpack(&self, folder: &Path) -> Result<[PathBuf; 2]> {
        let (from_tarball, from_deb) = (folder.join("tarball"), folder.join("deb"));
        fs::create_dir_all(&from_tarball)?;
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--strip-components=1", "--file"]).arg(&self.tarball);
        tar.current_dir(&from_tarball).run()?;
        Command::new("dpkg-deb").arg("--extract").arg(&self.deb).arg(&from_deb).run()?;
        Ok([from_tarball, from_deb.join("usr")])
    }
}

/// Installs in each of the three ways, and records a Cortex-A9 with each, far from any source.
fn check(packages: &Packages) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let from_git = scratch.path().join("git");
    let mut install = cargo();
    install.args(["install", "--locked", "stackwire", "--git"]);
    install.arg(format!("file://{}", workspace().display())).arg("--root").arg(&from_git);
    // With our own target folder, cargo would take our build for that of its checkout.
    install.arg("--target-dir").arg(scratch.path().join("target")).run()?;

    let guest = Guest::reuse_or_boot(&Spec::vexpress())?;
    for prefix in packages.unpack(scratch.path())?.into_iter().chain([from_git]) {
        // Empty folders cover the checkout, and cargo's copy of it, for these commands alone.
        let script = r#"mount -t tmpfs none "$0" &&
            mount -t tmpfs none "${CARGO_HOME:-$HOME/.cargo}/git" &&
            bin/stackwire record root@board -- lua5.4 /w/load.lua >&2 &&
            bin/stackwire info --json"#;
        let mut hidden = Command::new("unshare");
        hidden.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(workspace());
        hidden
            .env("STACKWIRE_SSH", guest.ssh_command())
            .env("XDG_CACHE_HOME", prefix.join("cache"));
        let info: serde_json::Value = serde_json::from_str(&hidden.current_dir(&prefix).read()?)?;
        let (whole, stacks) = (&info["complete_stacks"], &info["user_stacks"]);
        println!("{}: {whole} of {stacks} stacks are whole", prefix.display());
        ensure!(whole.as_u64() > Some(0), "the installed command recorded no whole stack");
    }
    Ok(())
}
