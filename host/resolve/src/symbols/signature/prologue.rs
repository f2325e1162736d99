//! A check on clang's unoptimized aarch64 code.
//!
//! Its DWARF leaves out an unused parameter that is passed by address, so later ones seem to be
//! a register too early. The prologue saves every other argument, and so gives the gap away.

use object::{Object, ObjectSection};

const MAX_BYTES: usize = 256;

/// A bit for each of x0 to x7 that is read before the function's first branch.
pub fn saved_registers(image: &object::File, entry: u64) -> u8 {
    let code = image.sections().find_map(|section| {
        let offset = entry.checked_sub(section.address()).filter(|&it| it < section.size())?;
        (section.kind() == object::SectionKind::Text).then_some(())?;
        section.data().ok()?.get(offset as usize..)
    });
    let code = code.unwrap_or_default();
    let instructions = code[..code.len().min(MAX_BYTES)].as_chunks().0.iter();
    let is_branch = |it: u32| it & 0x1c00_0000 == 0x1400_0000 && it >> 24 != 0xd5;
    let prologue = instructions.map(|it| u32::from_le_bytes(*it)).take_while(|it| !is_branch(*it));
    prologue.filter_map(source).filter(|&it| it < 8).fold(0, |bits, it| bits | 1 << it)
}

/// The register that a store or a move reads, or the `and` that narrows a bool.
fn source(instruction: u32) -> Option<u32> {
    let is = |mask, bits| instruction & mask == bits;
    let shift = if is(0x3ec0_0000, 0x3800_0000) {
        0
    } else if is(0x7fe0_ffe0, 0x2a00_03e0) {
        16
    } else if is(0xff80_0000, 0x1200_0000) || is(0xff20_0000, 0x0a00_0000) {
        5
    } else {
        return None;
    };
    Some(instruction >> shift & 31)
}
