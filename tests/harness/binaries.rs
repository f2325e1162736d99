//! Changes to built programs.

use super::Run;
use std::path::Path;
use std::process::Command;

/// Copies a 32-bit ARM binary, with the same build id and with no unwind table that can be found.
pub fn copy_without_tables(from: &Path, to: &Path) {
    const PT_ARM_EXIDX: [u8; 4] = 0x7000_0001_u32.to_le_bytes();
    const HEADERS: usize = 52;
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    let mut objcopy = Command::new("arm-linux-gnueabihf-objcopy");
    let removed = [".debug_frame", ".ARM.exidx", ".eh_frame", ".eh_frame_hdr"];
    objcopy.args(removed.map(|name| format!("--remove-section={name}")));
    objcopy.arg(from).arg(to).read().unwrap();
    let mut bytes = std::fs::read(to).unwrap();
    let count = usize::from(bytes[44]);
    for header in bytes[HEADERS..].chunks_mut(32).take(count) {
        if header.starts_with(&PT_ARM_EXIDX) {
            header.fill(0);
        }
    }
    std::fs::write(to, bytes).unwrap();
}
