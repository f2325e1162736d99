//! In stripped 32-bit code, the analysis reaches neither data nor some rare paths. Loads tell which.

use std::collections::BTreeSet;

use stackwire_profile::listing::Instruction;

use super::decode::Content;

/// The addresses that instructions load from, or take.
#[derive(Default)]
pub struct Literals(BTreeSet<u64>);

impl Literals {
    pub fn note(&mut self, content: Content, instructions: &[Instruction]) {
        self.0.extend(instructions.iter().filter_map(|instruction| literal(content, instruction)));
    }

    /// `code` is a stretch that was not reached, decoded on trust. It follows `before`.
    pub fn cut_off_data(
        &mut self,
        content: Content,
        code: &mut Vec<Instruction>,
        before: &[Instruction],
    ) {
        let indexes_pc = |instruction: &Instruction| {
            instruction.text.split_once("[pc, ").is_some_and(|(_, index)| !index.starts_with('#'))
        };
        let mut is_data = before.iter().rev().take(2).any(indexes_pc);
        code.retain(|instruction| {
            let end = instruction.address.saturating_add(instruction.size);
            is_data |= self.0.range(instruction.address..end).next().is_some();
            self.0.extend(literal(content, instruction).filter(|_| !is_data));
            !is_data
        });
    }
}

fn literal(content: Content, Instruction { address, text, .. }: &Instruction) -> Option<u64> {
    let offset = match text.split_once("pc, #") {
        Some((_, offset)) => offset.trim_end_matches(']'),
        None => text.ends_with("[pc]").then_some("0")?,
    };
    // Capstone writes a single digit without its `0x`.
    let distance =
        u64::from_str_radix(offset.trim_start_matches('-').trim_start_matches("0x"), 16).ok()?;
    let pc = address.wrapping_add(if content == Content::Arm { 8 } else { 4 }) & !3;
    let is_behind = offset.starts_with('-') || text.starts_with("sub");
    Some(if is_behind { pc.wrapping_sub(distance) } else { pc.wrapping_add(distance) })
}
