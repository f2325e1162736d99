//! A stopped thread's registers, in the layout of each kind of task.

use super::space::Dump;
use crate::capture::parse::{PROGRAM_COUNTER, STACK_POINTER};
use crate::sys::ptrace::{self, GENERAL};

const ARM_SP: usize = 13;
const ARM_CPSR: usize = 16;
const THUMB: u64 = 0x20;
/// Where the kernel has each of perf's registers.
const X86_PLACES: [usize; 9] = [10, 5, 11, 12, 13, 14, 4, 19, 16];

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    /// On a kernel of either width.
    Arm,
    Aarch64,
    X86_64,
}

pub struct Registers {
    pub abi: Abi,
    bytes: [u8; 34 * 8],
    len: usize,
}

impl Registers {
    pub fn of(tid: u32) -> Option<Self> {
        let mut bytes = [0; _];
        let len = ptrace::transfer(tid, GENERAL, &mut bytes, false).ok()?;
        let abi = match len / 8 {
            9 => Abi::Arm,
            27 if cfg!(target_arch = "x86_64") => Abi::X86_64,
            34 if cfg!(target_arch = "aarch64") => Abi::Aarch64,
            _ => return None,
        };
        Some(Self { abi, bytes, len })
    }

    pub fn write_back(mut self, tid: u32) {
        let _ = ptrace::transfer(tid, GENERAL, &mut self.bytes[..self.len], true);
    }

    pub fn width(&self) -> usize {
        if self.abi == Abi::Arm { 4 } else { 8 }
    }

    /// By its place in the kernel's layout.
    pub fn get(&self, place: usize) -> u64 {
        let (width, mut word) = (self.width(), [0; 8]);
        word[..width].copy_from_slice(&self.bytes[place * width..][..width]);
        u64::from_le_bytes(word)
    }

    pub fn set(&mut self, place: usize, value: u64) {
        let width = self.width();
        self.bytes[place * width..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }

    /// The places of the stack pointer and the pc.
    pub fn sp_and_pc(&self) -> [usize; 2] {
        match self.abi {
            Abi::Arm => [ARM_SP, 15],
            Abi::Aarch64 => [31, 32],
            Abi::X86_64 => [19, 16],
        }
    }

    /// As an ARM signal frame has them.
    pub fn up_to_pc(&self) -> &[u8] {
        &self.bytes[..(self.sp_and_pc()[1] + 1) * self.width()]
    }

    pub fn is_thumb(&self) -> bool {
        self.abi == Abi::Arm && self.get(ARM_CPSR) & THUMB != 0
    }

    pub fn copy_to(&self, dump: &mut Dump) {
        dump.clear(self.abi != Abi::Arm);
        for (number, value) in dump.registers.iter_mut().enumerate() {
            *value = match self.abi {
                Abi::X86_64 => self.get(X86_PLACES[number]),
                Abi::Arm if number >= ARM_CPSR => 0,
                _ => self.get(number),
            };
        }
        let [sp, pc] = self.sp_and_pc().map(|place| self.get(place));
        (dump.registers[STACK_POINTER], dump.registers[PROGRAM_COUNTER]) = (sp, pc);
        (dump.sp, dump.known) = (sp, (2 << PROGRAM_COUNTER) - 1);
    }
}

/// For a blocked thread, of which only these two are known.
pub fn copy_place([sp, pc]: [u64; 2], dump: &mut Dump) {
    dump.clear(sp > u32::MAX.into());
    let sp_number = if dump.wide { STACK_POINTER } else { STACK_POINTER.min(ARM_SP) };
    (dump.registers[sp_number], dump.registers[PROGRAM_COUNTER]) = (sp, pc);
    (dump.sp, dump.known) = (sp, 1 << sp_number | 1 << PROGRAM_COUNTER);
}
