//! The lab's kernels: Debian's binaries, and small builds of Debian's source.

use crate::run::Run;
use crate::{cache, workspace};
use anyhow::{Context, Result};
use stackwire_boards::Arch;
use stackwire_emulator::{debian, fingerprint};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const SOURCE: &str = "linux-source-6.1";
const DTBS: [&str; 2] = ["zynq-zc702.dtb", "vexpress-v2p-ca9.dtb"];

const COMMON: &str = include_str!("../../lab/common.config");
const PROBES: &str = include_str!("../../lab/probes.config");
const ARM: &str = include_str!("../../lab/arm.config");
const ARM64: &str = include_str!("../../lab/arm64.config");
const NO_VFP: &str = include_str!("../../lab/no-vfp.config");
const ARM926: &str = include_str!("../../lab/arm926.config");
const EVERYDAY: &str = include_str!("../../lab/everyday.config");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// Debian's binary package of this flavour, such as `armmp`.
    Debian(&'static str),
    /// The same, from another of Debian's releases.
    Release(super::Release),
    Built(Build),
    /// Someone's own image, with its device tree if the machine needs one.
    File {
        image: PathBuf,
        dtb: Option<PathBuf>,
    },
}

/// Linux 6.1 with `perf_arch_fetch_caller_regs` taken out, so that it behaves as those before 4.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Build {
    NoMacro,
    /// With our patch applied to it. It boots in a few seconds, so most tests use it.
    Patched,
    /// Unpatched, and without system-call events and kprobes. For the virt machine only.
    Bare,
    /// ARMv5, without perf events or VFP. For the Versatile/PB only.
    Arm926,
    /// Without VFP. It and the two arm64 builds have no network, so they serve `qemu:` only.
    NoVfp,
    Arm64NoMacro,
    Arm64Patched,
}

impl Build {
    /// Those that CI needs, which share most of their objects.
    pub const FOR_CI: [Self; 2] = [Self::NoMacro, Self::Patched];

    /// A folder with `image`, `vmlinux`, `config` and the device trees. The first call builds it.
    pub fn folder(self) -> Result<PathBuf> {
        let patch = self.patch().map(fs::read_to_string).transpose()?;
        let recipe = fingerprint([SOURCE, &self.config(), &patch.unwrap_or_default()]);
        let name = format!("kernels/{self:?}-{recipe}").to_lowercase();
        cache().folder(&name, |folder| {
            let _tree = self.lock_tree()?;
            eprintln!("Building the {self:?} kernel, once. It takes some minutes.");
            self.compile(folder)
        })
    }

    pub fn vmlinux(self) -> Result<PathBuf> {
        Ok(self.folder()?.join("vmlinux"))
    }

    /// Builds the C file `source` as a module for this kernel, and returns the `.ko`.
    pub fn module(self, source: &Path) -> Result<PathBuf> {
        let name = source.file_stem().context("a module needs a name")?;
        let (name, code) = (name.to_string_lossy(), fs::read_to_string(source)?);
        let recipe = fingerprint([&*self.folder()?.to_string_lossy(), &code]);
        let folder = cache().folder(&format!("modules/{name}-{recipe}"), |folder| {
            fs::write(folder.join(format!("{name}.c")), &code)?;
            fs::write(folder.join("Kbuild"), format!("obj-m := {name}.o\nccflags-y := -g\n"))?;
            self.make_modules(folder)
        })?;
        Ok(folder.join(format!("{name}.ko")))
    }

    /// Builds the modules that `folder`'s `Kbuild` names.
    pub(super) fn make_modules(self, folder: &Path) -> Result<()> {
        let _tree = self.lock_tree()?;
        // `modules_prepare` leaves no list of the kernel's symbols to check against.
        self.make()?.arg("modules_prepare").read()?;
        let external = format!("M={}", folder.display());
        let arguments = ["KBUILD_MODPOST_WARN=1", &external, "modules"];
        self.make()?.args(arguments).read().map(drop)
    }

    fn arch(self) -> Arch {
        match self {
            Self::NoMacro | Self::Patched | Self::Bare | Self::NoVfp => Arch::Arm,
            Self::Arm926 => Arch::Armel,
            Self::Arm64NoMacro | Self::Arm64Patched => Arch::Aarch64,
        }
    }

    fn kernel_arch(self) -> &'static str {
        match self.arch() {
            Arch::Arm | Arch::Armel => "arm",
            Arch::Aarch64 => "arm64",
        }
    }

    fn config(self) -> String {
        match self {
            Self::NoMacro | Self::Patched => [COMMON, PROBES, ARM, EVERYDAY].concat(),
            Self::Bare => [COMMON, ARM].concat(),
            Self::Arm926 => [COMMON, ARM, ARM926].concat(),
            Self::NoVfp => [COMMON, ARM, NO_VFP].concat(),
            Self::Arm64NoMacro | Self::Arm64Patched => [COMMON, ARM64].concat(),
        }
    }

    fn patch(self) -> Option<PathBuf> {
        let file = format!("{}-perf-fetch-caller-regs.patch", self.kernel_arch());
        matches!(self, Self::Patched | Self::Arm64Patched)
            .then(|| workspace().join("kernel-patches").join(file))
    }

    /// Builds that differ only in the patch share their objects.
    fn objects(self) -> PathBuf {
        let name = match self {
            Self::Bare => "bare",
            Self::NoVfp => "no-vfp",
            Self::Arm926 => "arm926",
            _ => self.kernel_arch(),
        };
        cache().root().join(format!("kernel-build/obj-{name}"))
    }

    /// Builds for one architecture share a header in the source tree, so they take turns.
    fn lock_tree(self) -> Result<fs::File> {
        cache().lock(&format!("kernel-build/{}", self.kernel_arch()))
    }

    fn make(self) -> Result<Command> {
        let mut make = Command::new("nice");
        make.args(["make", "-s", "KCFLAGS=-g1"])
            .current_dir(source_tree()?)
            .arg(format!("-j{}", std::thread::available_parallelism()?))
            .arg(format!("ARCH={}", self.kernel_arch()))
            .arg(format!("CROSS_COMPILE={}-", super::gnu_triple(self.arch())))
            .arg(format!("O={}", self.objects().display()));
        Ok(make)
    }

    fn compile(self, to: &Path) -> Result<()> {
        self.write_header()?;
        let (objects, config) = (self.objects(), self.objects().join(".config"));
        let fragment = objects.join("lab.config");
        if fs::read_to_string(&fragment).ok() != Some(self.config()) {
            self.make()?.arg("tinyconfig").read()?;
            fs::write(&config, fs::read_to_string(&config)? + &self.config())?;
            self.make()?.arg("olddefconfig").read()?;
            fs::write(fragment, self.config())?;
        }
        let (image, dtbs) = match self {
            Self::NoMacro | Self::Patched => ("zImage", &DTBS[..]),
            Self::Arm926 => ("zImage", &["versatile-pb.dtb"][..]),
            Self::Bare | Self::NoVfp => ("zImage", &[][..]),
            Self::Arm64NoMacro | Self::Arm64Patched => ("Image", &[][..]),
        };
        self.make()?.arg(image).args(dtbs).run()?;
        let boot = objects.join(format!("arch/{}/boot", self.kernel_arch()));
        fs::copy(boot.join(image), to.join("image"))?;
        fs::copy(objects.join("vmlinux"), to.join("vmlinux"))?;
        fs::copy(config, to.join("config"))?;
        for dtb in dtbs {
            fs::copy(boot.join("dts").join(dtb), to.join(dtb))?;
        }
        Ok(())
    }

    /// Gives the source tree this build's `perf_event.h`, by running `patch` as a user would.
    fn write_header(self) -> Result<()> {
        let relative = format!("arch/{}/include/asm/perf_event.h", self.kernel_arch());
        let (header, scratch) = (source_tree()?.join(&relative), tempfile::tempdir()?);
        let (current, copy) = (fs::read_to_string(&header)?, scratch.path().join(relative));
        fs::create_dir_all(copy.parent().context("the header is in a folder")?)?;
        fs::write(&copy, shaped_as_in_3_14(&current)?)?;
        if let Some(patch) = self.patch() {
            let mut command = Command::new("patch");
            command.args(["-p1", "--fuzz=0", "--input"]).arg(patch);
            command.current_dir(&scratch).read()?;
        }
        let wanted = fs::read_to_string(copy)?;
        // Half of the kernel is recompiled when this file's time changes.
        if wanted != current {
            fs::write(header, wanted)?;
        }
        Ok(())
    }
}

/// In 3.14 the header ends with the `perf_misc_flags` define, `#endif`, and its guard's `#endif`.
fn shaped_as_in_3_14(header: &str) -> Result<String> {
    const DEFINE: &str = "#define perf_misc_flags(regs)\tperf_misc_flags(regs)\n";
    let (start, _) = header.split_once(DEFINE).context("perf_event.h has changed")?;
    let guard = header.lines().last().unwrap_or_default();
    Ok(format!("{start}{DEFINE}#endif\n\n{guard}\n"))
}

pub(super) fn source_tree() -> Result<PathBuf> {
    cache().folder(&format!("kernel-build/{SOURCE}"), |folder| {
        let scratch = tempfile::tempdir()?;
        let root = scratch.path().join("root");
        debian::unpack("armhf", &[SOURCE], &root)?;
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--strip-components=1", "--file"]);
        tar.arg(root.join(format!("usr/src/{SOURCE}.tar.xz")));
        tar.current_dir(folder).run()
    })
}
