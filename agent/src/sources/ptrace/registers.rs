//! A stopped thread's registers, in the layout of each kind of task.

use super::dump::Dump;
use crate::ring::parse::{PROGRAM_COUNTER, STACK_POINTER};
use crate::sys::ptrace::{self, GENERAL};

const ARM_SP: usize = 13;
const ARM_CPSR: usize = 16;
const ARM_FIRST_ARGUMENT: usize = 17;
const THUMB: u64 = 0x20;
/// The state of an `it` block.
const IF_THEN: u64 = 0x0600_fc00;
const AARCH64_PSTATE: usize = 33;
/// It says that the last instruction was a branch, whose target is then checked.
const BRANCH_TYPE: u64 = 0xc00;
/// The sets of scalable vector registers, and of those in streaming mode.
const SCALABLE_SETS: [usize; 2] = [0x405, 0x40b];
const X86_CALL_NUMBER: usize = 15;
/// Where the kernel has each of perf's registers.
const X86_PLACES: [usize; 9] = [10, 5, 11, 12, 13, 14, 4, 19, 16];

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    /// On a kernel of either width.
    Arm,
    Aarch64,
    X86_64,
}

#[derive(Clone, Copy)]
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

    pub fn write_back(mut self, tid: u32) -> Option<()> {
        ptrace::transfer(tid, GENERAL, &mut self.bytes[..self.len], true).ok().map(drop)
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

    fn set(&mut self, place: usize, value: u64) {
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

    /// The places of a system call's number and result, and of its first arguments.
    fn call_places(&self) -> ([usize; 2], [usize; 4]) {
        match self.abi {
            Abi::Arm => ([7, 0], [0, 1, 2, 3]),
            Abi::Aarch64 => ([8, 0], [0, 1, 2, 3]),
            Abi::X86_64 => ([10, 10], [14, 13, 12, 7]),
        }
    }

    pub fn call_number(&self) -> u64 {
        self.get(if self.abi == Abi::X86_64 { X86_CALL_NUMBER } else { self.call_places().0[0] })
    }

    pub fn result(&self) -> i64 {
        let unused = 64 - 8 * self.width();
        (self.get(self.call_places().0[1]) << unused) as i64 >> unused
    }

    /// Of a call that has returned. On aarch64 the result has taken its place.
    pub fn first_argument(&self) -> Option<u64> {
        match self.abi {
            Abi::Arm => Some(self.get(ARM_FIRST_ARGUMENT)),
            Abi::Aarch64 => None,
            Abi::X86_64 => Some(self.get(self.call_places().1[0])),
        }
    }

    pub fn repeat_call(&mut self, first_argument: u64, pc: u64) {
        let ([number, _], [first, ..]) = self.call_places();
        self.set(number, self.call_number());
        self.set(first, first_argument);
        self.set(self.sp_and_pc()[1], pc);
    }

    /// For running a system call's instruction at another place, in ARM mode.
    pub fn for_call(mut self, number: u16, arguments: [u64; 4], place: [u64; 2]) -> Self {
        let ([number_at, _], arguments_at) = self.call_places();
        let places = arguments_at.into_iter().chain(self.sp_and_pc()).chain([number_at]);
        let values = arguments.into_iter().chain(place).chain([number.into()]);
        places.zip(values).for_each(|(place, value)| self.set(place, value));
        if self.abi != Abi::X86_64 {
            [4, 5].into_iter().for_each(|place| self.set(place, 0));
        }
        match self.abi {
            Abi::Arm => self.set(ARM_CPSR, self.get(ARM_CPSR) & !THUMB),
            Abi::Aarch64 => self.set(AARCH64_PSTATE, self.get(AARCH64_PSTATE) & !BRANCH_TYPE),
            Abi::X86_64 => self.set(X86_CALL_NUMBER, u64::MAX),
        }
        self
    }

    /// Whether it has state that a system call discards, or that no instruction can restore.
    pub fn would_lose_state(&self, tid: u32) -> bool {
        let is_live = |set| {
            let mut header = [0; 16];
            ptrace::transfer(tid, set, &mut header, false).is_ok() && header[12] & 1 == 1
        };
        match self.abi {
            Abi::Arm => self.get(ARM_CPSR) & IF_THEN != 0,
            Abi::Aarch64 => SCALABLE_SETS.into_iter().any(is_live),
            Abi::X86_64 => false,
        }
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
