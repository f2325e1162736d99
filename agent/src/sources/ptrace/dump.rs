//! What is copied of a thread for one sample.

use stackwire_stream::record::UserState;

use crate::ring::parse::PROGRAM_COUNTER;

/// A thread's registers, numbered as perf does, and its stack.
#[derive(Default)]
pub struct Dump {
    pub tid: u32,
    pub wide: bool,
    pub registers: Vec<u64>,
    pub known: u64,
    pub sp: u64,
    pub stack: Vec<u8>,
    pub len: usize,
}

impl Dump {
    pub fn clear(&mut self, wide: bool) {
        self.registers.clear();
        self.registers.resize(PROGRAM_COUNTER + 1, 0);
        (self.wide, self.known) = (wide, 0);
    }

    pub fn pc(&self) -> u64 {
        self.registers[PROGRAM_COUNTER]
    }

    pub fn state(&self) -> UserState<'_> {
        let Self { wide, known, sp, len, .. } = *self;
        let stack = &self.stack[..len & if wide { !7 } else { !3 }];
        let full = len == self.stack.len();
        UserState { wide, registers: &self.registers, known, sp, stack, full, lean: false }
    }
}
