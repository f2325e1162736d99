//! Kernels and root file systems made from Debian's packages, and cached.

use crate::cpio::Archive;
use crate::{Cache, debian, fingerprint};
use anyhow::{Context, Result};
use stackwire_boards::Arch;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Drivers that Debian builds as modules, by what they are for.
const MODULES: [(&str, &[&str]); 2] = [
    ("network", &["virtio_mmio", "virtio_net", "smsc911x"]),
    ("disk", &["virtio_mmio", "virtio_blk", "armmmci", "crc32c_generic", "ext4"]),
];

/// What a guest has no use for. It would fill its memory and slow its boot.
const UNUSED: &str = "dev var etc/apt etc/dpkg usr/include usr/lib/python3* usr/lib/*/gconv \
    usr/lib/*/perl* usr/share/doc usr/share/info \
    usr/share/lintian usr/share/locale usr/share/man usr/share/perl* usr/share/zoneinfo";

/// One of Debian's kernel packages, unpacked.
pub struct DebianKernel {
    folder: PathBuf,
}

impl DebianKernel {
    /// `flavour` is the end of the package's name, such as `armmp`.
    pub fn get(cache: &Cache, arch: Arch, flavour: &str) -> Result<Self> {
        Self::of_suite(cache, debian::SUITE, arch, flavour)
    }

    /// The same, from another of Debian's releases.
    pub fn of_suite(cache: &Cache, suite: &str, arch: Arch, flavour: &str) -> Result<Self> {
        let recipe = fingerprint([suite, flavour, &format!("{MODULES:?}")]);
        let name = format!("kernels/debian-{flavour}-{recipe}");
        let folder = cache.folder(&name, |folder| {
            let package = format!("linux-image-{flavour}");
            eprintln!("Fetching Debian's {package} from {suite}, once");
            let root = folder.join("package");
            debian::unpack_from(suite, arch.debian(), &[&package], &root)?;
            keep_kernel(&root, folder).with_context(|| format!("cannot unpack {package}"))?;
            Ok(fs::remove_dir_all(root)?)
        })?;
        Ok(Self { folder })
    }

    pub fn image(&self) -> PathBuf {
        self.folder.join("image")
    }

    pub fn dtb(&self, name: &str) -> PathBuf {
        self.folder.join("dtbs").join(name)
    }

    /// Adds the `network` or `disk` drivers as `/modules/*`, named in the order to load them.
    pub fn add_modules(&self, purpose: &str, archive: &mut Archive) -> Result<()> {
        archive.tree(&self.folder.join(purpose))
    }
}

fn keep_kernel(root: &Path, to: &Path) -> Result<()> {
    let mut files = BTreeMap::new();
    index(root, &mut files)?;
    let mut images = files.iter().filter(|(name, _)| name.starts_with("vmlinuz"));
    fs::copy(images.next().context("it has no kernel")?.1, to.join("image"))?;
    fs::create_dir(to.join("dtbs"))?;
    for path in files.values() {
        if let (Some(name), true) = (path.file_name(), path.extension() == Some("dtb".as_ref())) {
            fs::copy(path, to.join("dtbs").join(name))?;
        }
    }
    for (purpose, wanted) in MODULES {
        let folder = to.join(purpose).join("modules");
        fs::create_dir_all(&folder)?;
        let mut order = Vec::new();
        for name in wanted {
            order_module(name, &files, &mut order)?;
        }
        for (position, (name, bytes)) in order.iter().enumerate() {
            fs::write(folder.join(format!("{position:02}-{name}")), bytes)?;
        }
    }
    Ok(())
}

/// Finds files by name. To the kernel, `-` and `_` in a module's name are the same.
fn index(folder: &Path, files: &mut BTreeMap<String, PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            index(&entry.path(), files)?;
        } else if entry.file_type()?.is_file() {
            let name = entry.file_name().to_string_lossy().replace('-', "_");
            files.insert(name, entry.path());
        }
    }
    Ok(())
}

/// Appends a module after those that it depends on. One that is missing is built in, or not needed.
fn order_module(
    name: &str,
    files: &BTreeMap<String, PathBuf>,
    order: &mut Vec<(String, Vec<u8>)>,
) -> Result<()> {
    let name = format!("{}.ko", name.replace('-', "_"));
    let is_new = order.iter().all(|(loaded, _)| *loaded != name);
    let bytes = match (files.get(&name), files.get(&format!("{name}.xz"))) {
        (Some(path), _) if is_new => fs::read(path)?,
        (_, Some(path)) if is_new => {
            let xz = std::process::Command::new("xz").arg("-dc").arg(path).output();
            let xz = xz.context("cannot run xz")?;
            anyhow::ensure!(xz.status.success(), "cannot decompress {}", path.display());
            xz.stdout
        }
        _ => return Ok(()),
    };
    let mut strings = bytes.split(|&byte| byte == 0);
    let needs = strings.find_map(|string| string.strip_prefix(b"depends="));
    for need in String::from_utf8_lossy(needs.unwrap_or_default()).split(',') {
        order_module(need, files, order)?;
    }
    order.push((name, bytes));
    Ok(())
}

/// Debian's packages with BusyBox as the shell: a folder, and the same files as an initramfs.
pub struct DebianRoot {
    folder: PathBuf,
}

impl DebianRoot {
    pub fn get(cache: &Cache, arch: Arch, packages: &[&str]) -> Result<Self> {
        let packages = [&["busybox"], packages].concat();
        let recipe = fingerprint(packages.iter().chain(&[debian::SUITE, UNUSED]));
        let name = format!("roots/{}-{recipe}", arch.debian());
        let folder = cache.folder(&name, |folder| {
            let arch = arch.debian();
            eprintln!("Fetching Debian's {} for {arch}, once", packages.join(", "));
            let root = folder.join("root");
            debian::unpack(arch, &packages, &root)?;
            let mut shell = std::process::Command::new("sh");
            let removed = shell.args(["-c", &format!("rm -rf {UNUSED}")]);
            anyhow::ensure!(removed.current_dir(&root).status()?.success(), "rm failed");
            let mut archive = Archive::default();
            archive.tree(&root)?;
            archive.console();
            for name in ["proc", "sys", "tmp", "run", "var"] {
                archive.folder(name, 0o755);
            }
            archive.link("var/run", "../run");
            archive.link("bin/sh", "busybox");
            Ok(fs::write(folder.join("initramfs"), archive.finish())?)
        })?;
        Ok(Self { folder })
    }

    /// The files, for use as a sysroot.
    pub fn tree(&self) -> PathBuf {
        self.folder.join("root")
    }

    /// It has no `/init`. The one that is added runs `/bin/busybox --install -s /bin` first.
    pub fn initramfs(&self) -> PathBuf {
        self.folder.join("initramfs")
    }
}
