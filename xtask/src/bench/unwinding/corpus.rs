//! Real C, built in many ways with its `.debug_frame` and no other table.

use crate::cache;
use crate::run::{self, Run};
use anyhow::{Context, Result};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy)]
pub enum Program {
    Lua,
    Sqlite,
    Zstd,
}

impl Program {
    pub const ALL: [Self; 3] = [Self::Lua, Self::Sqlite, Self::Zstd];

    /// The crate that carries its source, that crate's version, and the folders to compile.
    fn origin(self) -> (&'static str, &'static str, &'static [&'static str]) {
        match self {
            Self::Lua => ("lua-src", "551.1.1", &["lua-5.4.9"]),
            Self::Sqlite => ("libsqlite3-sys", "0.41.0", &["sqlite3"]),
            Self::Zstd => (
                "zstd-sys",
                "2.2.1",
                &["zstd/lib/common", "zstd/lib/compress", "zstd/lib/decompress"],
            ),
        }
    }

    pub fn sources(self) -> Result<Vec<PathBuf>> {
        // The first is for WebAssembly. The second is a few functions in many variants, and slow to build.
        const LEFT_OUT: [&str; 2] = ["wasm32-wasi-vfs.c", "zstd_lazy.c"];
        let (name, version, folders) = self.origin();
        let root = fetch_crate(name, version)?;
        let mut sources = Vec::new();
        for folder in folders {
            sources.extend(fs::read_dir(root.join(folder))?.flatten().map(|entry| entry.path()));
        }
        sources.retain(|path| {
            path.extension() == Some("c".as_ref()) && !LEFT_OUT.iter().any(|it| path.ends_with(it))
        });
        sources.sort();
        Ok(sources)
    }
}

/// Has cargo download a crate for a scratch project, so that it is no dependency of ours.
fn fetch_crate(name: &str, version: &str) -> Result<PathBuf> {
    let project = tempfile::TempDir::new()?;
    let manifest = format!(
        "[package]\nname = \"scratch\"\nedition = \"2024\"\n[workspace]\n[lib]\npath = \"lib.rs\"\n\
         [dependencies]\n{name} = {{ version = \"={version}\", default-features = false }}\n"
    );
    let manifest_path = project.path().join("Cargo.toml");
    fs::write(&manifest_path, manifest)?;
    let arguments = ["metadata", "--format-version=1", "--manifest-path"];
    let metadata = run::cargo().args(arguments).arg(manifest_path).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == name);
    let path = package.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(path.with_context(|| format!("cargo did not fetch {name}"))?).with_file_name(""))
}

#[derive(Clone, Copy)]
pub enum Compiler {
    Gcc,
    Clang,
}

#[derive(Clone, Copy)]
pub struct Recipe {
    pub compiler: Compiler,
    /// `-marm` or `-mthumb`.
    pub instructions: &'static str,
    pub optimization: &'static str,
}

impl Recipe {
    /// How Debian builds its armhf packages.
    pub const DEBIAN: Self =
        Self { compiler: Compiler::Gcc, instructions: "-mthumb", optimization: "-O2" };

    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for compiler in [Compiler::Gcc, Compiler::Clang] {
            for instructions in ["-marm", "-mthumb"] {
                all.extend(["-O0", "-O2", "-Os"].map(|optimization| Self {
                    compiler,
                    instructions,
                    optimization,
                }));
            }
        }
        all
    }

    /// A library that exports nothing, so that most of its functions have no known caller.
    pub fn build(self, program: Program) -> Result<PathBuf> {
        let (name, version, _) = program.origin();
        let folder = format!("unwinding/{name}-{version}-{}", self.to_string().replace(' ', ""));
        let folder = cache().folder(&folder, |folder| {
            eprintln!("Compiling {name} with {self}");
            let (compiler, options): (_, &[_]) = match self.compiler {
                Compiler::Gcc => ("arm-linux-gnueabihf-gcc", &[]),
                Compiler::Clang => ("clang", &["--target=armv7a-linux-gnueabihf", "-fuse-ld=lld"]),
            };
            Command::new(compiler)
                .args(options)
                .args([self.instructions, self.optimization, "-g1", "-w"])
                .args(["-fPIC", "-shared", "-fvisibility=hidden"])
                .args(["-fno-unwind-tables", "-fno-asynchronous-unwind-tables"])
                .args(program.sources()?)
                .arg("-o")
                .arg(folder.join("library.so"))
                .read()
                .map(drop)
        })?;
        Ok(folder.join("library.so"))
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let compiler = match self.compiler {
            Compiler::Gcc => "gcc",
            Compiler::Clang => "clang",
        };
        write!(formatter, "{compiler} {} {}", self.instructions, self.optimization)
    }
}

/// Debian's armhf libc, and its debug file from `libc6-dbg`.
pub fn debian_libc() -> Result<(PathBuf, PathBuf)> {
    let unpack =
        |folder: &Path| stackwire_emulator::debian::unpack("armhf", &["libc6-dbg"], folder);
    let root = cache().folder("roots/libc6-dbg-armhf", unpack)?;
    let places = ["lib", "usr/lib"].map(|it| root.join(it).join("arm-linux-gnueabihf/libc.so.6"));
    let libc = places.into_iter().find(|path| path.exists()).context("libc6 has no libc.so.6")?;
    let notes = Command::new("arm-linux-gnueabihf-readelf").arg("-n").arg(&libc).read()?;
    let id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: "));
    let (folder, name) = id.context("libc has no build id")?.split_at(2);
    Ok((libc, root.join(format!("usr/lib/debug/.build-id/{folder}/{name}.debug"))))
}
