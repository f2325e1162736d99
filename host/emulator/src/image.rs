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

/// Build systems make images with no room to spare, and a job may want to write.
const SPARE_BYTES: u64 = 16 << 20;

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
pub(crate) fn copy_with_files(
    image: &Path,
    files: &[(String, Vec<u8>)],
    scratch: &Path,
) -> Result<()> {
    let room = files.iter().map(|(_, contents)| contents.len() as u64).sum::<u64>() * 2;
    let copy = || {
        let mut disk = File::create(scratch.join("disk"))?;
        let size = std::io::copy(&mut File::open(image)?, &mut disk)?;
        // QEMU's SD cards come in powers of two.
        disk.set_len((size + room + SPARE_BYTES).next_power_of_two())
    };
    copy().with_context(|| format!("cannot copy {} to {}", image.display(), scratch.display()))?;
    // If it cannot grow, the files may fit all the same.
    e2fsprogs("resize2fs", &["-f", "disk"], scratch)?;

    let mut script = "mkdir stackwire\nmkdir stackwire/job\n".to_owned();
    for (index, (name, contents)) in files.iter().enumerate() {
        fs::write(scratch.join(format!("{index}.in")), contents)?;
        let (folder, name) = name.rsplit_once('/').unwrap_or(("", name));
        let name = format!("\"{}\"", name.replace('"', "\"\"").replace(['\n', '\r'], " "));
        script += &format!(
            "cd /stackwire/{folder}\nwrite {index}.in {name}\nsif {name} mode 0100755\n\
             dump {name} {index}.out\n"
        );
    }
    fs::write(scratch.join("script"), script)?;
    let complaints = e2fsprogs("debugfs", &["-w", "-f", "script", "disk"], scratch)?;
    // debugfs succeeds whatever happens.
    for (index, (name, contents)) in files.iter().enumerate() {
        ensure!(
            fs::read(scratch.join(format!("{index}.out"))).is_ok_and(|back| back == *contents),
            "cannot add /stackwire/{name} to a copy of {}. Check it with `e2fsck -n`. \
             debugfs said:\n{}",
            image.display(),
            crate::text::tail(&complaints, 5),
        );
    }
    Ok(())
}

/// Runs one of its tools, and returns what that wrote to stderr.
fn e2fsprogs(tool: &str, arguments: &[&str], folder: &Path) -> Result<Vec<u8>> {
    // They are in /sbin, which is not on an ordinary user's PATH.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let mut command = Command::new(tool);
    command.args(arguments).env("PATH", path).current_dir(folder).stdin(Stdio::null());
    let output = command.output().with_context(|| {
        format!("an ext image needs `{tool}`. Install it with `sudo apt-get install e2fsprogs`")
    })?;
    Ok(output.stderr)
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
