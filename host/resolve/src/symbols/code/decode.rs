//! Bytes to text, through Capstone.

use capstone::{Arch, Capstone, ExtraMode, Insn, InsnGroupType, Mode, Syntax};
use stackwire_profile::listing::Instruction;

use super::spelling;

/// In the order of Capstone's codes for them, which start at 1.
const CONDITIONS: [&str; 14] =
    ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Arm,
    Thumb,
    Aarch64,
    X86,
    Data,
}

/// Every byte is in exactly one of the results. Those that are no instruction are shown as data.
pub fn decode(
    content: Content,
    mut bytes: &[u8],
    mut address: u64,
    name_at: impl Fn(u64) -> Option<String>,
) -> Result<Vec<Instruction>, String> {
    let failure = |error| format!("the disassembler failed: {error}");
    let engines = engines(content).map_err(failure)?;
    let mut decoded = Vec::new();
    while !bytes.is_empty() {
        let first = decoded.len();
        for (index, engine) in engines.iter().enumerate() {
            // Thumb's `it` governs what follows, so the usual engine takes all that it can at once.
            let found = match index {
                0 => engine.disasm_all(bytes, address),
                _ => engine.disasm_count(bytes, address, 1),
            };
            decoded.extend(found.map_err(failure)?.iter().map(|instruction| Instruction {
                address: instruction.address(),
                size: instruction.len() as u64,
                text: text(engine, content, instruction, &name_at),
                symbols: Vec::new(),
            }));
            if decoded.len() > first {
                break;
            }
        }
        if decoded.len() == first {
            decoded.push(datum(content, bytes, address));
        }
        let size: u64 = decoded[first..].iter().map(|instruction| instruction.size).sum();
        (bytes, address) = (&bytes[size as usize..], address.wrapping_add(size));
    }
    Ok(decoded)
}

/// ARMv8 added instructions to the 32-bit sets and took others away, so those take two.
fn engines(content: Content) -> capstone::CsResult<Vec<Capstone>> {
    let (arch, mode, versions): (_, _, &[_]) = match content {
        Content::Arm => (Arch::ARM, Mode::Arm, &[None, Some(ExtraMode::V8)]),
        Content::Thumb => (Arch::ARM, Mode::Thumb, &[None, Some(ExtraMode::V8)]),
        Content::Aarch64 => (Arch::ARM64, Mode::Arm, &[None]),
        Content::X86 => (Arch::X86, Mode::Mode64, &[None]),
        Content::Data => return Ok(Vec::new()),
    };
    let engine = |version: &Option<ExtraMode>| {
        let mut engine = Capstone::new_raw(arch, mode, version.iter().copied(), None)?;
        engine.set_detail(true)?;
        if content == Content::X86 {
            engine.set_syntax(Syntax::Att)?;
        }
        Ok(engine)
    };
    versions.iter().map(engine).collect()
}

fn text(
    engine: &Capstone,
    content: Content,
    instruction: &Insn,
    name_at: impl Fn(u64) -> Option<String>,
) -> String {
    let [mnemonic, operands] =
        [instruction.mnemonic(), instruction.op_str()].map(Option::unwrap_or_default);
    let detail = engine.insn_detail(instruction).ok();
    let condition =
        detail.as_ref().and_then(|detail| Some(detail.arch_detail().arm()?.cc() as usize));
    let condition = condition.and_then(|code| CONDITIONS.get(code.checked_sub(1)?)).unwrap_or(&"");
    let (mnemonic, mut operands) =
        spelling::of_gnu(content, instruction.len(), mnemonic, condition, operands);
    let is_branch = detail.is_some_and(|detail| {
        let relative = InsnGroupType::CS_GRP_BRANCH_RELATIVE;
        detail.groups().iter().any(|group| u32::from(group.0) == relative)
    });
    let last = operands.rfind(' ').map_or(0, |space| space + 1);
    let digits = operands[last..].trim_start_matches('#').trim_start_matches("0x");
    if is_branch && let Ok(target) = u64::from_str_radix(digits, 16) {
        let name = name_at(target).map(|name| format!(" <{name}>")).unwrap_or_default();
        operands.replace_range(last.., &format!("{target:x}{name}"));
    }
    format!("{mnemonic} {operands}").trim_end().into()
}

fn datum(content: Content, bytes: &[u8], address: u64) -> Instruction {
    // The first half of a Thumb instruction tells its length, even if it is not one that we know.
    let is_wide = bytes.get(1).is_some_and(|&high| high >= 0xe8);
    let (size, directive) = match (content, bytes.len()) {
        (Content::X86, _) | (_, 1) => (1, ".byte"),
        (Content::Thumb, 4..) if is_wide => (4, ".word"),
        (Content::Thumb, _) | (_, 2..4) => (2, ".short"),
        _ if !address.is_multiple_of(4) => (2, ".short"),
        _ => (4, ".word"),
    };
    let digits: String = bytes[..size].iter().rev().map(|byte| format!("{byte:02x}")).collect();
    let text = format!("{directive} 0x{digits}");
    Instruction { address, size: size as u64, text, symbols: Vec::new() }
}
