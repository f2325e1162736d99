//! Writes an initramfs. Every file belongs to root, whoever packs it.

use anyhow::{Context, Result};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const FILE: u32 = 0o100_000;
const FOLDER: u32 = 0o040_000;
const LINK: u32 = 0o120_000;
const CHARACTER_DEVICE: u32 = 0o020_000;

/// An archive in the `newc` format. The kernel unpacks several in a row, and the last file wins.
#[derive(Default)]
pub struct Archive {
    bytes: Vec<u8>,
}

impl Archive {
    /// Names have no leading slash, and a folder must come before what is in it.
    pub fn folder(&mut self, name: &str, permissions: u32) {
        self.entry(name.as_bytes(), FOLDER | permissions, (0, 0), &[]);
    }

    pub fn file(&mut self, name: &str, permissions: u32, contents: impl AsRef<[u8]>) {
        let mode = FILE | permissions;
        self.entry(name.as_bytes(), mode, (0, 0), contents.as_ref());
    }

    pub fn link(&mut self, name: &str, target: &str) {
        self.entry(name.as_bytes(), LINK | 0o777, (0, 0), target.as_bytes());
    }

    /// `/dev/console`, which the kernel opens for init before anything is mounted.
    pub fn console(&mut self) {
        self.folder("dev", 0o755);
        self.entry(b"dev/console", CHARACTER_DEVICE | 0o600, (5, 1), &[]);
    }

    /// Everything under `root`.
    pub fn tree(&mut self, root: &Path) -> Result<()> {
        self.children(root, Path::new(""))
            .with_context(|| format!("cannot pack {}", root.display()))
    }

    fn children(&mut self, root: &Path, folder: &Path) -> Result<()> {
        let entries = fs::read_dir(root.join(folder))?;
        let names = entries.map(|entry| Ok(folder.join(entry?.file_name())));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let path = root.join(&name);
            let about = path.symlink_metadata()?;
            let contents = match about.mode() & 0o170_000 {
                FILE => fs::read(path)?,
                LINK => fs::read_link(path)?.as_os_str().as_bytes().to_vec(),
                FOLDER => Vec::new(),
                _ => continue,
            };
            self.entry(name.as_os_str().as_bytes(), about.mode(), (0, 0), &contents);
            if about.is_dir() {
                self.children(root, &name)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry(b"TRAILER!!!", 0, (0, 0), &[]);
        self.bytes
    }

    fn entry(&mut self, name: &[u8], mode: u32, (major, minor): (u32, u32), contents: &[u8]) {
        let (size, name_size) = (contents.len() as u32, name.len() as u32 + 1);
        // Inode, mode, owner, group, links, time, size, two devices, name size and checksum.
        let header = [0, mode, 0, 0, 1, 0, size, 0, 0, major, minor, name_size, 0];
        self.bytes.extend(b"070701");
        for field in header {
            self.bytes.extend(format!("{field:08x}").bytes());
        }
        self.bytes.extend(name);
        self.bytes.push(0);
        self.pad();
        self.bytes.extend(contents);
        self.pad();
    }

    fn pad(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }
}

/// Writes the initramfs `base`, compressed or not, followed by `overlay`.
pub fn append(base: &Path, overlay: Archive, to: &Path) -> Result<()> {
    let mut bytes = fs::read(base).with_context(|| format!("cannot read {}", base.display()))?;
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes.extend(overlay.finish());
    fs::write(to, bytes).with_context(|| format!("cannot write {}", to.display()))
}
