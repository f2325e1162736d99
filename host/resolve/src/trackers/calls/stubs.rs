//! Puts right the registers of a sample that falls in a patch's stub or island, so that it unwinds as
//! if the code were whole.

use stackwire_profile::Arch;
use stackwire_stream::marker::Origins;

use crate::binaries::Kind;
use crate::timeline::{Map, OwnedSample};
use crate::trackers::Scene;

/// For their system calls, ARM's stubs push r0 to r7. No other frame has that size.
const SAVED_REGISTERS: usize = 8;
const SAVING_FRAME: u8 = 32;

/// A process's stubs, each with what they stand for. A mapping's offset is its file's load bias.
struct Stubs<'a>(Vec<(Map, &'a Origins)>);

impl Stubs<'_> {
    /// The instruction that `pc` stands for, and how far the stack pointer is lowered there.
    fn origin(&self, pc: u64) -> Option<(u64, u8)> {
        self.0.iter().find_map(|(map, Origins { stubs, islands })| {
            let (address, frame) = if (map.start..map.end).contains(&pc) {
                let before = stubs[..stubs.partition_point(|it| u64::from(it.0) <= pc - map.start)]
                    .last()?;
                (before.1, before.2)
            } else {
                let place =
                    islands.binary_search_by_key(&pc.wrapping_sub(map.offset), |it| it.0.into());
                (islands[place.ok()?].1, 0)
            };
            Some((map.offset.wrapping_add(address.into()), frame))
        })
    }
}

/// None unless the sample's own pc was in a stub or an island.
pub fn repair(owned: &mut OwnedSample, scene: &Scene) -> Option<()> {
    let (metadata, sample) = (&scene.profile.metadata, owned.get());
    let (files, kernel, user) =
        (&metadata.patched.as_ref()?.files, metadata.arch.known()?, sample.user?);
    let of_map = |map: &Map| match scene.walker.binaries.kind(map) {
        Kind::Stubs(file) => Some((*map, &files.get(file)?.1)),
        _ => None,
    };
    let stubs = Stubs(scene.tasks.maps(sample.pid).own().iter().filter_map(of_map).collect());
    let (arch, base) = (if user.wide { kernel } else { Arch::Arm }, user.sp);
    let origin = stubs.origin(*user.registers.get(usize::from(kernel.pc()))?);
    if has_signal_frame(&stubs, [user.stack, owned.outer_stack()], arch) {
        repair_signal_frames(&stubs, (base, owned.user_mut().1), arch);
    }
    let ((pc, frame), (registers, stack)) = (origin?, owned.user_mut());
    registers[usize::from(kernel.pc())] = pc;
    let sp = registers.get_mut(usize::from(arch.sp()))?;
    *sp = sp.wrapping_add(frame.into());
    if frame == SAVING_FRAME {
        let saved = stack.as_chunks().0.iter().take(SAVED_REGISTERS);
        registers
            .iter_mut()
            .zip(saved)
            .for_each(|(register, it)| *register = u32::from_le_bytes(*it).into());
    }
    Some(())
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))
}

/// Nothing but a signal leaves the address of a stub or an island on a stack.
fn has_signal_frame(stubs: &Stubs, stack: [&[u8]; 2], arch: Arch) -> bool {
    let mut words =
        stack.into_iter().flat_map(|it| it.chunks_exact(arch.word_size() as usize)).map(word);
    !stubs.0.is_empty() && words.any(|it| it % 2 == 0 && stubs.origin(it).is_some())
}

/// A signal's frame has the registers in order, with the pc last.
fn repair_signal_frames(stubs: &Stubs, (base, stack): (u64, &mut [u8]), arch: Arch) {
    let (size, [sp, pc]) = (arch.word_size() as usize, [arch.sp(), arch.pc()].map(usize::from));
    for first in (0..stack.len().saturating_sub(size * pc + size - 1)).step_by(size) {
        let place = |register: usize| first + size * register..first + size * (register + 1);
        let Some((true_pc, frame)) = stubs.origin(word(&stack[place(pc)])) else { continue };
        let low_sp = word(&stack[place(sp)]);
        stack[place(pc)].copy_from_slice(&true_pc.to_le_bytes()[..size]);
        stack[place(sp)].copy_from_slice(&low_sp.wrapping_add(frame.into()).to_le_bytes()[..size]);
        let saved =
            usize::try_from(low_sp.wrapping_sub(base)).ok().filter(|_| frame == SAVING_FRAME);
        if let Some(saved) = saved.filter(|&it| it <= stack.len() - usize::from(frame)) {
            stack.copy_within(saved..saved + usize::from(frame), first);
        }
    }
}
