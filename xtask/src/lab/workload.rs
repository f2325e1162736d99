//! Cross-compiles the small programs in `tests/workloads/`, once for each set of flags.

use crate::agents;
use crate::run::{self, Run};
use crate::{cache, cross};
use anyhow::{Context, Result};
use stackwire_boards::Arch;
use stackwire_emulator::fingerprint;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A C, C++, Go or Rust program of one file, built with `-O2 -g` unless a flag says otherwise.
#[derive(Clone, Debug)]
pub struct Workload {
    source: PathBuf,
    name: String,
    clang: bool,
    musl: bool,
    flags: Vec<String>,
}

impl Workload {
    /// `file` is in `tests/workloads/`, and its extension gives the language.
    pub fn new(file: &str) -> Self {
        let source = super::workloads().join(file);
        let name = source.file_stem().unwrap_or_default().display().to_string();
        Self { source, name, clang: false, musl: false, flags: Vec::new() }
    }

    /// The output's file name, which is otherwise the source's without its extension.
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.to_owned();
        self
    }

    pub fn clang(mut self) -> Self {
        self.clang = true;
        self
    }

    /// Links C statically with Debian's musl. Rust always is.
    pub fn musl(mut self) -> Self {
        self.musl = true;
        self
    }

    /// The same, but for musl's loader, which [`musl_loader`] gives.
    pub fn dynamic_musl(self) -> Self {
        self.musl().flags("-no-pie -Wl,--dynamic-linker=/w/ld-musl.so")
    }

    /// Links Debian's Boost.Context statically.
    pub fn boost_context(self, arch: Arch) -> Result<Self> {
        let usr = unpacked("libboost-context-dev", arch)?;
        let library = usr.join("lib").join(super::gnu_triple(arch)).join("libboost_context.a");
        let flags = ["-idirafter".into(), usr.join("include"), library];
        let flags = self.flags.iter().cloned().chain(flags.map(|it| it.display().to_string()));
        Ok(Self { flags: flags.collect(), ..self })
    }

    /// More flags for the compiler, separated by spaces.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(str::to_owned));
        self
    }

    pub fn is_static(&self) -> bool {
        self.musl || self.flags.iter().any(|flag| flag == "-static")
    }

    /// The program's path in the cache. Copy it before changing it.
    pub fn build(&self, arch: Arch) -> Result<PathBuf> {
        // Debug information names the source, so its path is part of the recipe.
        let mut recipe = vec![format!("{self:?} {arch:?}").into_bytes()];
        let source = fs::read(&self.source);
        recipe.push(source.with_context(|| format!("no {}", self.source.display()))?);
        for header in self.headers()? {
            recipe.push(fs::read(header)?);
        }
        let name = format!("workloads/{}-{}", self.name, fingerprint(recipe));
        let folder = cache().folder(&name, |folder| {
            let output = folder.join(&self.name);
            match self.source.extension().and_then(|e| e.to_str()) {
                Some("rs") => self.compile_rust(arch, &output),
                Some("go") => self.compile_go(arch, &output),
                Some("cc" | "cpp") => self.compile_c(arch, true, &output),
                _ => self.compile_c(arch, false, &output),
            }
        })?;
        Ok(folder.join(&self.name))
    }

    fn headers(&self) -> Result<Vec<PathBuf>> {
        let beside = fs::read_dir(self.source.with_file_name(""))?.flatten();
        let mut headers: Vec<_> = beside.map(|entry| entry.path()).collect();
        headers.retain(|path| path.extension() == Some("h".as_ref()));
        headers.push(crate::workspace().join("include/stackwire-marks.h"));
        headers.sort();
        Ok(headers)
    }

    fn compile_c(&self, arch: Arch, is_cpp: bool, output: &Path) -> Result<()> {
        let triple = super::gnu_triple(arch);
        let mut cc = Command::new(match (self.clang, is_cpp) {
            (true, true) => "clang++".to_owned(),
            (true, false) => "clang".to_owned(),
            (false, true) => format!("{triple}-g++"),
            (false, false) => format!("{triple}-gcc"),
        });
        if self.clang {
            cc.arg(format!("--target={triple}"));
        }
        cc.args(["-O2", "-g", "-pthread", "-o"]).arg(output);
        cc.arg(&self.source).args(&self.flags);
        if self.musl {
            use_musl(
                &mut cc,
                arch,
                self.flags.iter().any(|flag| flag.contains("--dynamic-linker")),
            )?;
        }
        cc.read().map(drop)
    }

    fn compile_go(&self, arch: Arch, output: &Path) -> Result<()> {
        let mut go = Command::new("go");
        go.env("GOARCH", if arch == Arch::Arm { "arm" } else { "arm64" }).env("GOARM", "7");
        go.env("CGO_ENABLED", "1").env("CC", format!("{}-gcc", super::gnu_triple(arch)));
        go.env("GOCACHE", cache().root().join("go"));
        go.args(["build", "-o"]).arg(output).args(&self.flags).arg(&self.source).read().map(drop)
    }

    /// Builds `std` from source, with unwind tables and full panics, as rustup's targets have it.
    fn compile_rust(&self, arch: Arch, output: &Path) -> Result<()> {
        let (prepared, name) = (cross::prepare()?, &self.name);
        let target = if arch == Arch::Arm { cross::HARD_FLOAT_TARGET } else { agents::AARCH64 };
        let project = cache().root().join(format!("rust-{}", crate::agents::rust_version()));
        let _project = cache().lock("rust-workloads")?;
        fs::create_dir_all(&project)?;
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n[workspace]\n\
             [[bin]]\nname = {name:?}\npath = {:?}\n\
             [profile.release]\nopt-level = 2\npanic = \"abort\"\nstrip = false\n",
            self.source,
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        let libraries = format!("-L{}", prepared.join(target).display());
        let flags = [
            "-Clinker=rust-lld",
            "-Clink-self-contained=yes",
            "-Clink-arg=-lgcc",
            "-Cforce-unwind-tables=yes",
            &libraries,
        ];
        run::cargo()
            .current_dir(&project)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", prepared.join("library"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .args(["rustc", "--release", "--target-dir=target", "--target", target])
            .args(["-Zbuild-std=std,panic_abort", "--", "-g"])
            // Debian's libgcc wants this from glibc, though only to print a backtrace.
            .arg("-Clink-arg=--defsym=_dl_find_object=abort")
            .args(&self.flags)
            .read()?;
        fs::copy(project.join(format!("target/{target}/release/{name}")), output)?;
        Ok(())
    }
}

/// The `usr` folder of a Debian package.
fn unpacked(package: &str, arch: Arch) -> Result<PathBuf> {
    let name = format!("roots/{}-{}", package.trim_end_matches("-dev"), arch.debian());
    let unpack =
        |folder: &Path| stackwire_emulator::debian::unpack(arch.debian(), &[package], folder);
    Ok(cache().folder(&name, unpack)?.join("usr"))
}

/// A library in a Debian package.
pub fn debian_library(package: &str, file: &str, arch: Arch) -> Result<PathBuf> {
    Ok(unpacked(package, arch)?.join("lib").join(super::gnu_triple(arch)).join(file))
}

/// Its `usr` folder, and the name of its own folders in that.
fn musl(arch: Arch) -> Result<(PathBuf, String)> {
    Ok((unpacked("musl-dev", arch)?, super::gnu_triple(arch).replace("gnu", "musl")))
}

/// It belongs in the guest's `/w/ld-musl.so`.
pub fn musl_loader(arch: Arch) -> Result<PathBuf> {
    musl(arch).map(|(usr, triple)| usr.with_file_name("lib").join(triple).join("libc.so"))
}

fn use_musl(cc: &mut Command, arch: Arch, is_dynamic: bool) -> Result<()> {
    let (usr, triple) = musl(arch)?;
    let libraries = usr.join("lib").join(&triple);
    // gcc's helpers for atomics would call into glibc.
    cc.args((arch == Arch::Aarch64).then_some("-mno-outline-atomics"));
    cc.args((!is_dynamic).then_some("-static")).args(["-nostdinc", "-nostdlib", "-isystem"]);
    cc.arg(usr.join("include").join(triple));
    cc.args(["crt1.o", "crti.o"].map(|file| libraries.join(file)));
    match is_dynamic {
        true => cc
            .arg("-Wl,--start-group")
            .arg("-L")
            .arg(musl_loader(arch)?.with_file_name(""))
            .arg("-l:libc.so"),
        false => cc.arg("-Wl,--start-group").arg(libraries.join("libc.a")),
    };
    cc.args(["-lgcc", "-lgcc_eh", "-Wl,--end-group"]);
    cc.arg(libraries.join("crtn.o"));
    Ok(())
}
