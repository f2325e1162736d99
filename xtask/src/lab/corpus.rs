//! Real C, built in many ways.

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

    /// The workload that makes a program of it.
    fn driver(self) -> PathBuf {
        super::workloads().join(match self {
            Self::Lua => "run_lua.c",
            Self::Sqlite => "run_sqlite.c",
            Self::Zstd => "run_zstd.c",
        })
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

    /// A library with `.debug_frame` and no other table. It exports nothing, so that most of its
    /// functions have no known caller.
    pub fn build(self, program: Program) -> Result<PathBuf> {
        self.compile(program, ("unwinding", "library.so"), |compiler, _| {
            compiler.args(["-fPIC", "-shared", "-fvisibility=hidden"]);
            compiler.args(["-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]);
        })
    }

    /// A program that makes the same calls in every run, wherever it is loaded.
    pub fn build_program(self, program: Program) -> Result<PathBuf> {
        self.compile(program, ("programs", "program"), |compiler, sources| {
            compiler.args(["-Dluai_makeseed(L)=0", "-DSTRCACHE_N=1", "-DSTRCACHE_M=1"]);
            for matcher in ["GREEDY", "LAZY", "LAZY2", "BTLAZY2", "BTOPT", "BTULTRA"] {
                compiler.arg(format!("-DZSTD_EXCLUDE_{matcher}_BLOCK_COMPRESSOR"));
            }
            compiler.arg("-I").arg(sources[0].with_file_name("")).arg(program.driver()).arg("-lm");
        })
    }

    fn compile(
        self,
        program: Program,
        (purpose, file): (&str, &str),
        add_arguments: impl Fn(&mut Command, &[PathBuf]),
    ) -> Result<PathBuf> {
        let (name, version, _) = program.origin();
        let folder = format!("{purpose}/{name}-{version}-{}", self.to_string().replace(' ', ""));
        let folder = cache().folder(&folder, |folder| {
            eprintln!("Compiling {name} with {self}");
            let (compiler, options): (_, &[_]) = match self.compiler {
                Compiler::Gcc => ("arm-linux-gnueabihf-gcc", &[]),
                Compiler::Clang => ("clang", &["--target=armv7a-linux-gnueabihf", "-fuse-ld=lld"]),
            };
            let (mut compiler, sources) = (Command::new(compiler), program.sources()?);
            compiler.args(options).args([self.instructions, self.optimization, "-g1", "-w"]);
            add_arguments(compiler.args(&sources), &sources);
            compiler.arg("-o").arg(folder.join(file)).read().map(drop)
        })?;
        Ok(folder.join(file))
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
