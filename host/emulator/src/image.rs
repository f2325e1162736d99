//! A user's root file system: what kind it is, and how files get into a copy of it.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Initramfs,
    Ext,
}

/// cpio, then gzip, xz, zstd, lz4, bzip2, lzma and lzo.
const INITRAMFS_MAGIC: [&[u8]; 8] = [
    b"07070",
    b"\x1f\x8b",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"\x02\x21\x4c\x18",
    b"BZh",
    b"\x5d\0\0",
    b"\x89LZO",
];

pub(crate) fn kind(image: &Path) -> Result<Kind> {
    let mut start = Vec::new();
    File::open(image)
        .and_then(|file| file.take(2048).read_to_end(&mut start))
        .with_context(|| format!("cannot read the root file system {}", image.display()))?;
    let has =
        |offset, magic| start.get(offset..).is_some_and(|rest: &[u8]| rest.starts_with(magic));
    if INITRAMFS_MAGIC.iter().any(|magic| has(0, magic)) {
        return Ok(Kind::Initramfs);
    } else if has(1080, b"\x53\xef") {
        return Ok(Kind::Ext);
    }
    let what = if has(0, b"\x27\x05\x19\x56") {
        "wrapped for U-Boot"
    } else if has(510, b"\x55\xaa") {
        "a whole disk with partitions"
    } else if has(257, b"ustar") {
        "a tar archive"
    } else if has(0, b"hsqs") {
        "a SquashFS image"
    } else {
        "of no known kind"
    };
    bail!(
        "{} is {what}. Give a cpio initramfs or an ext2, ext3 or ext4 image: \
         Yocto and Buildroot can write both.",
        image.display(),
    )
}

/// Copies an ext image to `scratch/disk`, and adds executable `files` to it under `/stackwire`.
pub(crate) fn copy_with_files(image: &Path, files: &[(&str, &[u8])], scratch: &Path) -> Result<()> {
    let copy = || {
        let mut disk = File::create(scratch.join("disk"))?;
        let size = std::io::copy(&mut File::open(image)?, &mut disk)?;
        // QEMU's SD cards come in powers of two.
        disk.set_len(size.next_power_of_two())
    };
    copy().with_context(|| format!("cannot copy {} to {}", image.display(), scratch.display()))?;

    let mut script = "mkdir stackwire\ncd stackwire\n".to_owned();
    for (name, contents) in files {
        fs::write(scratch.join(name), contents)?;
        script +=
            &format!("write {name} {name}\nsif {name} mode 0100755\ndump {name} {name}.back\n");
    }
    fs::write(scratch.join("script"), script)?;
    // It is in /sbin, which is not on an ordinary user's PATH.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let output = Command::new("debugfs")
        .env("PATH", path)
        .args(["-w", "-f", "script", "disk"])
        .current_dir(scratch)
        .stdin(Stdio::null())
        .output()
        .context(
            "an ext image needs `debugfs`. Install it with `sudo apt-get install e2fsprogs`",
        )?;
    // debugfs succeeds whatever happens.
    let arrived = |(name, contents): &(&str, &[u8])| {
        fs::read(scratch.join(format!("{name}.back"))).is_ok_and(|back| back == *contents)
    };
    ensure!(
        files.iter().all(arrived),
        "cannot add the agent to a copy of {}, which must be sound and have 1 MiB free. \
         debugfs said:\n{}",
        image.display(),
        crate::text::tail(&output.stderr, 5),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind_of(offset: usize, magic: &[u8]) -> Result<Kind> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [&vec![0; offset], magic].concat()).unwrap();
        kind(file.path())
    }

    #[test]
    fn an_image_is_known_by_its_contents_and_an_unusable_one_is_named() {
        assert_eq!(kind_of(0, b"070701").unwrap(), Kind::Initramfs);
        assert_eq!(kind_of(0, b"\x1f\x8b\x08").unwrap(), Kind::Initramfs);
        assert_eq!(kind_of(1080, b"\x53\xef").unwrap(), Kind::Ext);
        let refusal = |offset, magic| kind_of(offset, magic).unwrap_err().to_string();
        assert!(refusal(510, b"\x55\xaa").contains("partitions"));
        assert!(refusal(257, b"ustar").contains("tar"));
        assert!(refusal(0, b"").contains("no known kind"));
    }
}
