//! Lean stacks: only the words that point into code or up the stack, which is all that a walk needs.

use rustc_hash::FxHashMap;
use stackwire_stream::record::{MAX_REGISTERS, Sample, SideBand, SideBandKind, UserState};

/// How far above itself a saved stack pointer may point: the largest frame that we can step over.
const STACK_REACH: u64 = 8 << 20;
/// A frame pointer can point a little below the place where it is saved.
const STACK_SLACK: u64 = 4096;
/// Pointer authentication uses the bits above the 48 that user addresses have.
const ADDRESS_BITS: u64 = (1 << 48) - 1;
/// Code that no mapping reports: the kernel's helpers for 32-bit ARM.
const VECTORS: (u64, u64) = (0xffff_0000, 0xffff_1000);
const MAX_PROCESSES: usize = 4096;
const AARCH64_ARGUMENTS: usize = 9;

#[derive(Clone, Default)]
struct Code {
    /// Sorted, and apart from each other.
    ranges: Vec<(u64, u64)>,
    /// Samples from before this time ran in another program.
    since: u64,
}

impl Code {
    fn add(&mut self, mut start: u64, mut end: u64) {
        let first = self.ranges.partition_point(|range| range.1 < start);
        let last = self.ranges.partition_point(|range| range.0 <= end);
        for range in self.ranges.drain(first..last) {
            (start, end) = (start.min(range.0), end.max(range.1));
        }
        self.ranges.insert(first, (start, end));
    }

    /// The end counts too: a call can be a mapping's last instruction.
    fn contains(&self, address: u64) -> bool {
        let index = self.ranges.partition_point(|range| range.1 < address);
        self.ranges.get(index).is_some_and(|range| range.0 <= address)
            || (VECTORS.0..VECTORS.1).contains(&address)
    }

    /// No instruction's address has any of the bits in `misaligned`.
    fn keep(&self, word: u64, own_address: u64, misaligned: u64) -> u64 {
        let address = word & ADDRESS_BITS;
        if word.wrapping_sub(own_address).wrapping_add(STACK_SLACK) < STACK_REACH {
            word
        } else if address >= 4096 && address & misaligned == 0 && self.contains(address) {
            address
        } else {
            0
        }
    }
}

/// Follows each process's executable ranges. Give it side-band records and samples in the order they arrive.
#[derive(Default)]
pub struct Filter {
    processes: FxHashMap<u32, Code>,
    registers: Vec<u64>,
    stack: Vec<u8>,
}

impl Filter {
    pub fn side_band(&mut self, side_band: &SideBand) {
        match &side_band.kind {
            SideBandKind::Map(map) => {
                let code = self.processes.entry(map.pid).or_default();
                code.add(map.start, map.start.saturating_add(map.len));
            }
            SideBandKind::Comm { pid, exec: true, .. } => {
                self.processes.insert(*pid, Code { ranges: Vec::new(), since: side_band.time });
            }
            SideBandKind::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                match self.processes.get(parent_pid).cloned() {
                    Some(code) => {
                        self.processes.insert(*pid, Code { since: side_band.time, ..code })
                    }
                    None => self.processes.remove(pid),
                };
            }
            SideBandKind::Exit { pid, tid } if pid == tid => drop(self.processes.remove(pid)),
            SideBandKind::Lost { what: stackwire_stream::record::Loss::Tracking, .. } => {
                self.processes.clear()
            }
            _ => {}
        }
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
        }
    }

    /// The sample with a lean stack, or as it was if we are not sure what its process has mapped.
    pub fn apply<'a>(&'a mut self, sample: Sample<'a>) -> Sample<'a> {
        let code = self.processes.get(&sample.pid).filter(|code| code.since <= sample.time);
        let (Some(user), Some(code)) = (sample.user, code) else { return sample };
        // Constants lie among the code there, and most pointers to them are not aligned.
        let is_aarch64 = user.wide && user.registers.len() == MAX_REGISTERS;
        let misaligned = if is_aarch64 { 3 } else { 0 };
        self.registers.clear();
        self.registers
            .extend(user.registers.iter().map(|&value| code.keep(value, user.sp, misaligned)));
        if is_aarch64 {
            // No rule uses an argument, except that a new thread has its stack in x1.
            self.registers[..AARCH64_ARGUMENTS]
                .iter_mut()
                .filter(|value| **value != user.sp)
                .for_each(|value| *value = 0);
        }
        let pc = program_counter(user.registers.len());
        if self.registers.get(pc).is_none_or(|&pc| pc == 0) {
            return sample;
        }
        self.stack.clear();
        let mut address = user.sp;
        if user.wide {
            for word in user.stack.as_chunks().0 {
                self.stack.extend(
                    code.keep(u64::from_le_bytes(*word), address, misaligned).to_le_bytes(),
                );
                address = address.wrapping_add(8);
            }
        } else {
            for word in user.stack.as_chunks().0 {
                let kept = code.keep(u32::from_le_bytes(*word).into(), address, 0);
                self.stack.extend((kept as u32).to_le_bytes());
                address = address.wrapping_add(4);
            }
        }
        let user = UserState { registers: &self.registers, stack: &self.stack, lean: true, ..user };
        Sample { user: Some(user), ..sample }
    }
}

/// The kernel adjusts a PMU event's period at each tick. Its low bits would cost three bytes a
/// sample, so it is rounded by up to 0.8%.
pub fn round_period(period: u64) -> u64 {
    let step = 1 << period.checked_ilog2().unwrap_or(0).saturating_sub(6);
    period.saturating_add(step / 2) & !(step - 1)
}

/// For a timer's or a PMU's sample, whose nanoseconds say nothing. Taking the sample keeps the CPU
/// for longer than this adds, so the order of its records stays.
pub fn round_time(time: u64) -> u64 {
    time.checked_next_multiple_of(stackwire_stream::codec::COARSE_TIME).unwrap_or(time)
}

/// Where perf puts the program counter, told by how many registers the architecture has.
fn program_counter(registers: usize) -> usize {
    match registers {
        16 => 15,
        MAX_REGISTERS => 32,
        _ => 8,
    }
}

#[cfg(test)]
mod tests {
    use stackwire_stream::record::Mapping;

    use super::*;

    const SP: u64 = 0x7fff_0000;

    fn filter_with_code_at(start: u64) -> Filter {
        let mut filter = Filter::default();
        let map =
            Mapping { pid: 1, start, len: 0x1000, offset: 0, path: <_>::default(), file: None };
        filter.side_band(&SideBand { time: 5, kind: SideBandKind::Map(map) });
        filter
    }

    fn lean_words(filter: &mut Filter, pc: u64, words: &[u64]) -> Option<Vec<u64>> {
        let stack: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let registers = [pc; MAX_REGISTERS];
        let user = UserState {
            wide: true,
            registers: &registers,
            sp: SP,
            stack: &stack,
            ..<_>::default()
        };
        let user =
            filter.apply(Sample { pid: 1, time: 9, user: Some(user), ..<_>::default() }).user?;
        user.lean.then(|| user.stack.as_chunks().0.iter().map(|&w| u64::from_le_bytes(w)).collect())
    }

    #[test]
    fn only_pointers_into_code_and_up_the_stack_are_kept() {
        let words = [0x40_0010, 0x0012_0000_0040_0020, SP + 64, 77, 0x50_0000, 0x40_0011];
        let kept = lean_words(&mut filter_with_code_at(0x40_0000), 0x40_0004, &words);
        assert_eq!(kept, Some(vec![0x40_0010, 0x40_0020, SP + 64, 0, 0, 0]));
    }

    #[test]
    fn a_period_keeps_seven_bits() {
        assert_eq!([0, 127, 4_000_000].map(round_period), [0, 127, 3_997_696]);
    }

    #[test]
    fn a_time_is_never_made_earlier() {
        assert_eq!([0, 1, 2048, u64::MAX].map(round_time), [0, 1024, 2048, u64::MAX]);
    }

    #[test]
    fn a_sample_in_unknown_code_stays_raw() {
        assert_eq!(lean_words(&mut filter_with_code_at(0x40_0000), 0x90_0000, &[1]), None);
    }
}
