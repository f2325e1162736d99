//! Which allocations are sampled, and what is said of them.
#![allow(unsafe_code)]

use core::arch::global_asm;
use core::cell::Cell;

use crate::hooks::Call;
use crate::message::{ALLOCATION, Header, MAPPING, RELEASE};
use crate::sampled::SAMPLED;
use crate::stack::Stack;
use crate::{arch, lottery, ring, system};

/// While nobody records, a thread looks at the switch after so many bytes.
const IDLE_BYTES: usize = 8 << 10;

/// All zero in a new thread.
#[repr(C)]
pub struct Thread {
    random: Cell<u64>,
    /// To the next sampled byte.
    distance: Cell<usize>,
    /// The interval that the distance was drawn for.
    drawn_for: Cell<u32>,
    pub is_inside: Cell<bool>,
}

global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".balign 8",
    ".globl stackwire_thread",
    ".hidden stackwire_thread",
    ".type stackwire_thread, %tls_object",
    "stackwire_thread: .zero {}",
    ".popsection",
    const size_of::<Thread>(),
);

impl Thread {
    #[inline(always)]
    pub fn current() -> &'static Self {
        let (pointer, offset) = arch::thread();
        // SAFETY: the loader gives each thread this variable, and the type cannot leave its thread.
        unsafe { &*(pointer.wrapping_add(offset) as *const Self) }
    }

    fn draw(&self, interval: u32) -> usize {
        let mut random = match self.random.get() {
            0 => u64::from(system::thread_id()) ^ (arch::thread().0 as u64).rotate_left(32),
            random => random,
        };
        let distance = lottery::draw(&mut random, interval);
        self.random.set(random);
        if interval == 1 { 0 } else { distance.try_into().unwrap_or(usize::MAX) }
    }
}

/// Counts these bytes off, unless a sample may be among them.
#[inline(always)]
pub fn passes_over(size: usize) -> bool {
    let thread = Thread::current();
    let passes = size < thread.distance.get() && !thread.is_inside.get();
    if passes {
        thread.distance.update(|distance| distance - size);
    }
    passes
}

#[inline(always)]
pub fn count(call: Call, block: usize, size: usize) {
    if !passes_over(size) && !Thread::current().is_inside.get() {
        sample_if_due(call, block, size);
    }
}

#[cold]
fn sample_if_due(call: Call, block: usize, size: usize) {
    let thread = Thread::current();
    thread.is_inside.set(true);
    let (has_started, interval) = (system::start(), ring::interval());
    let is_fresh = thread.drawn_for.replace(interval) != interval;
    let distance = if interval == 0 { 0 } else { thread.draw(interval) };
    if interval == 0 {
        thread.distance.set(if has_started { IDLE_BYTES } else { 0 });
    } else if is_fresh && size < distance {
        thread.distance.set(distance - size);
    } else {
        thread.distance.set(thread.draw(interval));
        if sample(call, ALLOCATION, block, size) && interval > 1 {
            SAMPLED.insert(block);
        }
    }
    thread.is_inside.set(false);
}

/// These are few and large, so each is a sample.
pub fn map(call: Call, address: usize, size: usize) {
    if !Thread::current().is_inside.get() && system::start() && ring::interval() != 0 {
        sample(call, MAPPING, address, size);
    }
}

/// Says whether the agent gets it.
fn sample(call: Call, kind: u32, address: usize, size: usize) -> bool {
    let (registers, known) = call.frame.registers(call.entry);
    let (address, size) = (address as u64, size as u64);
    let stack = Stack::at(call.frame.sp(), ring::stack_size());
    ring::send(Header { kind, address, size, known, ..Header::default() }, &registers, stack)
}

#[inline(always)]
pub fn is_surely_unsampled(block: usize) -> bool {
    !SAMPLED.may_hold(block) && ring::last_interval() != 1
}

#[inline(always)]
pub fn release(block: usize) {
    if block != 0 && (SAMPLED.remove(block) || ring::last_interval() == 1) {
        tell_of_release(block, 0);
    }
}

pub fn unmap(address: usize, size: usize) {
    if size != 0 {
        tell_of_release(address, size);
    }
}

#[cold]
fn tell_of_release(address: usize, size: usize) {
    let (address, size) = (address as u64, size as u64);
    ring::send(Header { kind: RELEASE, address, size, ..Header::default() }, &[], Stack::default());
}
