//! Having a stopped thread make system calls for us.
//!
//! It makes each from a stub in the unused end of a page of its code, and we take it back when the call
//! returns. If we die first, the stub restores its registers and lets it go on where it was.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use stackwire_stream::elf;

use super::registers::{Abi, Registers};
use crate::sys::ptrace::{self, Order};
use crate::{disk, files, procfs};

/// Between the stub's stack pointer and the saved registers, for what the calls point to.
pub const SCRATCH_BYTES: usize = 128;
/// What lies just below a stack pointer may be in use: on x86-64, and in a thread that Go has just started.
const RED_ZONE: usize = 128;
const STUB_BYTES: usize = 32;
/// The reach of aarch64's branch.
const REACH: u64 = 127 << 20;
pub const CALL_STOP: i32 = (libc::SIGTRAP | 0x80) << 8 | 0x7f;

/// A call's numbers on arm, aarch64 and x86-64.
pub type Call = [u16; 3];

pub struct Injector {
    tid: u32,
    saved: Registers,
    memory: File,
    stub: u64,
    /// What was in the place of the stub, and of the scratch bytes and the frame.
    displaced: [Vec<u8>; 2],
    /// Where the scratch bytes are.
    pub scratch: u64,
    /// The thread has stopped for something else, which is still to be handled.
    pub interruption: Option<i32>,
}

impl Injector {
    /// The thread must be about to run the instruction that `saved` is at.
    pub fn new(tid: u32, saved: Registers) -> Option<Self> {
        (!saved.would_lose_state(tid)).then_some(())?;
        let memory = disk::open_with(procfs::path(tid, "mem").as_bytes(), OFlag::O_RDWR, 0).ok()?;
        let [sp, pc] = saved.sp_and_pc().map(|place| saved.get(place));
        let stub = find_room(tid, &memory, (saved.abi == Abi::Aarch64).then_some(pc))?;
        let (code, frame) = stub_and_frame(&saved, pc.wrapping_sub(stub));
        let scratch = sp.checked_sub((RED_ZONE + frame.len() + SCRATCH_BYTES) as u64)?;
        let read = |at, len| files::read_at(&memory, at, len).ok();
        let displaced = [read(stub, STUB_BYTES)?, read(scratch, SCRATCH_BYTES + frame.len())?];
        memory.write_all_at(&frame, scratch + SCRATCH_BYTES as u64).ok()?;
        memory.write_all_at(&code, stub).ok()?;
        Some(Self { tid, saved, memory, stub, displaced, scratch, interruption: None })
    }

    /// As words of the thread's own width.
    pub fn words(&self, values: &[u64]) -> Vec<u8> {
        values
            .iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(self.saved.width()))
            .collect()
    }

    pub fn read(&self, address: u64, len: usize) -> Option<u64> {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word[..len], address).ok()?;
        Some(u64::from_le_bytes(word))
    }

    fn prepare(&self, call: Call, arguments: [u64; 4], scratch: &[u8]) -> Option<()> {
        (self.interruption.is_none() && scratch.len() <= SCRATCH_BYTES).then_some(())?;
        self.memory.write_all_at(scratch, self.scratch).ok()?;
        self.saved
            .for_call(call[self.saved.abi as usize], arguments, [self.scratch, self.stub])
            .write_back(self.tid)
    }

    /// None if it has failed, or was not made.
    pub fn call(&mut self, call: Call, arguments: [u64; 4], scratch: &[u8]) -> Option<()> {
        (self.result_of(call, arguments, scratch)? == 0).then_some(())
    }

    /// On ARM, the last two arguments are 0. None if the call was not made.
    pub fn result_of(&mut self, call: Call, arguments: [u64; 4], scratch: &[u8]) -> Option<i64> {
        self.prepare(call, arguments, scratch)?;
        for _entry_and_exit in 0..2 {
            let status = next_stop(self.tid, Order::ResumeToCall)?;
            self.interruption = (status != CALL_STOP).then_some(status);
            self.interruption.is_none().then_some(())?;
        }
        Some(Registers::of(self.tid)?.result())
    }

    /// Leaves the thread to make this one by itself.
    pub fn detach_with(self, call: Call, arguments: [u64; 4], scratch: &[u8]) -> Option<()> {
        let prepared = self.prepare(call, arguments, scratch);
        ptrace::order(self.tid, Order::Detach, 0);
        prepared
    }

    /// Puts all back. Gives the interruption.
    pub fn finish(self) -> Option<i32> {
        if self.saved.write_back(self.tid).is_some() {
            for (bytes, at) in self.displaced.iter().zip([self.stub, self.scratch]) {
                let _ = self.memory.write_all_at(bytes, at);
            }
        }
        self.interruption
    }
}

/// Lets a stopped thread run, and gives the status of its next stop.
pub fn next_stop(tid: u32, order: Order) -> Option<i32> {
    ptrace::order(tid, order, 0);
    loop {
        match ptrace::wait(tid, true) {
            Err(Errno::EINTR) => {}
            stopped => return Some(stopped.ok()??.1),
        }
    }
}

fn stub_and_frame(saved: &Registers, to_pc: u64) -> (Vec<u8>, Vec<u8>) {
    let code = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let frame = |places: &[usize]| {
        let words = places.iter().map(|&place| saved.get(place).to_le_bytes());
        Vec::from_iter(words.flat_map(|word| word.into_iter().take(saved.width())))
    };
    match saved.abi {
        Abi::Arm => {
            let mut frame = frame(&[0, 1, 2, 3, 4, 5, 7, 13, 15]);
            frame[32] |= u8::from(saved.is_thumb());
            // svc 0; add sp, #128; ldm sp, {r0-r5, r7, sp, pc}
            (code(&[0xef00_0000, 0xe28d_d080, 0xe89d_a0bf]), frame)
        }
        Abi::Aarch64 => {
            let back = 0x1400_0000 | (to_pc.wrapping_sub(28) >> 2) as u32 & 0x03ff_ffff;
            // svc 0; add sp, #128; ldp x0, x1; ldp x2, x3; ldp x4, x5; ldr x8; add sp, #192; b
            let words = [
                0xd400_0001,
                0x9102_03ff,
                0xa940_07e0,
                0xa941_0fe2,
                0xa942_17e4,
                0xf940_1be8,
                0x9103_03ff,
                back,
            ];
            (code(&words), frame(&[0, 1, 2, 3, 4, 5, 8, 8]))
        }
        Abi::X86_64 => {
            // syscall; lea rsp, [rsp + 128]; pop rax, rdi, rsi, rdx, r10, rcx, r11; ret 128
            let bytes =
                b"\x0f\x05\x48\x8d\xa4\x24\x80\0\0\0\x58\x5f\x5e\x5a\x41\x5a\x59\x41\x5b\xc2\x80\0";
            (bytes.into(), frame(&[10, 14, 13, 12, 7, 11, 6, 16]))
        }
    }
}

/// The last bytes of a mapping of code, if they lie beyond the code itself.
fn find_room(tid: u32, memory: &File, near: Option<u64>) -> Option<u64> {
    let (mut header, mut room) = (None, None);
    procfs::areas(tid, &mut |area, permissions| {
        if area.offset == 0 && area.path.starts_with(b"/") && permissions.ends_with(b"p") {
            header = Some((area.start, area.file_id));
        }
        let (at, offset) =
            (area.start + area.len - STUB_BYTES as u64, area.offset + area.len - STUB_BYTES as u64);
        if let (None, b"r-xp", Some((start, file))) = (room, permissions, header)
            && file == area.file_id
            && near.is_none_or(|pc| pc.abs_diff(at) < REACH)
            && let Some(layout) = elf::layout(&|offset, len| {
                files::read_at(memory, start + offset, len).unwrap_or_default()
            })
            && layout.code.iter().all(|code| code.offset + code.size <= offset)
        {
            room = Some(at);
        }
    });
    room
}
