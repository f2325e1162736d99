//! What is known about each halfword of the code, with a way to take back a wrong guess.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::decode::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Unexplored,
    /// Not in a code section.
    Outside,
    /// In a function whose tables are trusted instead.
    Described,
    /// A literal or a jump table.
    Data,
    /// The second half of an instruction.
    Rest,
    Code {
        shape: u32,
        mode: Mode,
        is_call: bool,
    },
}

pub(super) struct Map {
    base: u32,
    cells: Vec<Cell>,
    /// What lies beyond the cells.
    beyond: Cell,
    /// The same as `starts`, for the test that every instruction makes.
    is_start: Vec<bool>,
    /// Where functions start, without the Thumb bit.
    pub starts: BTreeSet<u32>,
    /// Cells as they were before each write since the last commit.
    undo: Vec<(u32, Cell)>,
}

impl Map {
    pub fn new(span: Range<u32>, beyond: Cell) -> Self {
        let size = span.len().div_ceil(2);
        Self {
            base: span.start,
            beyond,
            cells: vec![Cell::Outside; size],
            is_start: vec![false; size],
            starts: BTreeSet::new(),
            undo: Vec::new(),
        }
    }

    pub fn span(&self) -> Range<u32> {
        self.base..self.base + 2 * self.cells.len() as u32
    }

    #[inline]
    fn index(&self, address: u32) -> usize {
        (address.wrapping_sub(self.base) / 2) as usize
    }

    #[inline]
    pub fn get(&self, address: u32) -> Cell {
        self.cells.get(self.index(address)).copied().unwrap_or(self.beyond)
    }

    #[inline]
    pub fn set(&mut self, address: u32, cell: Cell) {
        let index = self.index(address);
        if let Some(slot) = self.cells.get_mut(index) {
            self.undo.push((address, std::mem::replace(slot, cell)));
        }
    }

    /// Sets a range for good.
    pub fn fill(&mut self, range: Range<u32>, cell: Cell) {
        let span = self.span();
        let [start, end] =
            [range.start, range.end].map(|it| self.index(it.clamp(span.start, span.end)));
        self.cells[start..end.max(start)].fill(cell);
    }

    pub fn mark_data(&mut self, address: u32, size: u32) {
        for half in (address & !1..address.saturating_add(size)).step_by(2) {
            if self.get(half) == Cell::Unexplored {
                self.set(half, Cell::Data);
            }
        }
    }

    #[inline]
    pub fn is_start(&self, address: u32) -> bool {
        self.is_start.get(self.index(address)) == Some(&true)
    }

    pub fn add_start(&mut self, address: u32) {
        let index = self.index(address);
        if let Some(flag @ false) = self.is_start.get_mut(index) {
            *flag = true;
            self.starts.insert(address & !1);
        }
    }

    /// From the last known start at or before `address` to the next one.
    pub fn between_starts(&self, address: u32) -> Range<u32> {
        let before = self.starts.range(..=address).next_back();
        let after = self.starts.range(address.saturating_add(1)..).next();
        *before.unwrap_or(&self.base)..after.copied().unwrap_or(self.span().end)
    }

    pub fn checkpoint(&self) -> usize {
        self.undo.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        while self.undo.len() > checkpoint
            && let Some((address, cell)) = self.undo.pop()
        {
            let index = self.index(address);
            self.cells[index] = cell;
        }
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }
}
