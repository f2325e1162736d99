//! Addresses in a form that is the same in every process, and at every depth of a stack.
//!
//! Each step swaps two ranges of numbers, so it is its own inverse and loses nothing.

use stackwire_stream::record::SideBandKind;

use super::guess::mix;
use crate::lean::{STACK_REACH, STACK_SLACK};

/// Where pointers up the stack are moved to, and where those into files are.
pub const RELATIVE: u64 = 1 << 63;
const IN_FILE: u64 = 1 << 62;
/// Beyond this many mappings, all are forgotten.
const MAX_RANGES: usize = 2048;

#[derive(Clone, Copy)]
struct Range {
    pid: u32,
    len: u32,
    /// Where it is mapped, and where it is moved to.
    starts: [u64; 2],
}

#[derive(Default)]
pub struct Places {
    /// Those of one process are apart from each other, in both forms.
    all: Vec<Range>,
    current: Vec<Range>,
    current_pid: Option<u32>,
}

impl Places {
    #[cold]
    pub fn learn(&mut self, record: &SideBandKind) {
        match *record {
            SideBandKind::Map(ref map)
                if (1..IN_FILE / 2).contains(&map.start) && map.len < 1 << 31 =>
            {
                let file = map.path.iter().fold(0, |hash, &byte| mix(hash, byte.into())) >> 20;
                let moved = IN_FILE + (u64::from(file) << 32) + u64::from(map.offset as u32);
                let new = Range { pid: map.pid, len: map.len as u32, starts: [map.start, moved] };
                self.all.retain(|old| {
                    let overlaps = |form: usize| {
                        old.starts[form] < new.starts[form] + map.len
                            && new.starts[form] < old.starts[form] + u64::from(old.len)
                    };
                    old.pid != new.pid || !(overlaps(0) || overlaps(1))
                });
                self.all.push(new);
            }
            SideBandKind::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.all.retain(|range| range.pid != pid);
                self.choose(parent_pid);
                self.all.extend(self.current.iter().map(|range| Range { pid, ..*range }));
            }
            SideBandKind::Exit { pid, tid } if pid == tid => self.all.retain(|of| of.pid != pid),
            _ => return,
        }
        if self.all.len() > MAX_RANGES {
            self.all.clear();
        }
        self.current_pid = None;
    }

    pub fn choose(&mut self, pid: u32) {
        if self.current_pid.replace(pid) != Some(pid) {
            self.current.clear();
            self.current.extend(self.all.iter().filter(|range| range.pid == pid));
        }
    }

    /// Zero stays zero. `near` is where the word lies, or for a register the stack pointer.
    #[inline(never)]
    pub fn to_common(&self, value: u64, near: u64) -> u64 {
        if value == 0 { 0 } else { self.swap_files(swap_stack(value, near)) }
    }

    pub fn to_actual(&self, value: u64, near: u64) -> u64 {
        if value == 0 { 0 } else { swap_stack(self.swap_files(value), near) }
    }

    fn swap_files(&self, value: u64) -> u64 {
        let form = usize::from(value >= IN_FILE);
        let swap = |range: &Range| {
            let offset = value.wrapping_sub(range.starts[form]);
            (offset < range.len.into()).then(|| range.starts[1 - form] + offset)
        };
        self.current.iter().find_map(swap).unwrap_or(value)
    }
}

fn swap_stack(value: u64, near: u64) -> u64 {
    let base = (near.wrapping_sub(STACK_SLACK) & u64::MAX >> 2).max(1);
    match (value.wrapping_sub(base), value.wrapping_sub(RELATIVE)) {
        (distance @ ..STACK_REACH, _) => RELATIVE + distance,
        (_, distance @ ..STACK_REACH) => base + distance,
        _ => value,
    }
}
