//! Which allocations are sampled, and what is said of them.
#![allow(unsafe_code)]

use core::arch::global_asm;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use crate::hooks::Call;
use crate::link::{self, INTERVAL};
use crate::message::{ALLOCATION, Header, MAPPING, RELEASE};
use crate::sampled::SAMPLED;
use crate::{arch, lottery};

/// While nobody records, a thread looks for an agent after so many bytes.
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
            0 => link::now() ^ (arch::thread().0 as u64).rotate_left(32),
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
    let interval = link::attach();
    let is_fresh = thread.drawn_for.replace(interval) != interval;
    let distance = thread.draw(interval);
    if interval == 0 {
        thread.distance.set(if link::has_looked() { IDLE_BYTES } else { 0 });
    } else if is_fresh && size < distance {
        thread.distance.set(distance - size);
    } else {
        thread.distance.set(thread.draw(interval));
        if interval > 1 {
            SAMPLED.insert(block);
        }
        sample(call, ALLOCATION, block, size);
    }
    thread.is_inside.set(false);
}

/// These are few and large, so each is a sample.
pub fn map(call: Call, address: usize, size: usize) {
    if !Thread::current().is_inside.get() && link::attach() != 0 {
        sample(call, MAPPING, address, size);
    }
}

fn sample(call: Call, kind: u64, address: usize, size: usize) {
    let ((registers, known), sp) = (call.frame.registers(call.entry), call.frame.sp());
    let (address, size) = (address as u64, size as u64);
    // Both C libraries keep a thread's own data just above its stack.
    let tops = [arch::thread().0, link::first_stack_top()].into_iter().filter(|&top| top > sp);
    let stack = sp..tops.min().unwrap_or(usize::MAX);
    link::send(Header { kind, address, size, known, ..Header::default() }, &registers, stack);
}

#[inline(always)]
pub fn is_surely_unsampled(block: usize) -> bool {
    !SAMPLED.may_hold(block) && INTERVAL.load(Relaxed) != 1
}

#[inline(always)]
pub fn release(block: usize) {
    if block != 0 && (SAMPLED.remove(block) || INTERVAL.load(Relaxed) == 1) {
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
    link::send(Header { kind: RELEASE, address, size, ..Header::default() }, &[], 0..0);
}
