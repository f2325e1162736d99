//! The jump tables that 32-bit ARM compilers put among the instructions.

use super::map::Cell;
use super::state::{State, Value};
use super::trace::{Run, Trace};
use crate::decode::{Mode, Op};

const MAX_CASES: u32 = 4096;

impl Trace<'_, '_> {
    /// The table after `tbb` or `tbh`, which holds distances in halfwords.
    pub(super) fn offset_table(&mut self, run: &Run, state: &State, index: u8, entry_size: u32) {
        let (code, table) = (self.explorer.code, run.address + 4);
        let cases = run.bound.filter(|&(register, _)| register == index).map(|(_, cases)| cases);
        self.table(run, state, table..table + entry_size, cases, |entry| {
            let halfwords = match entry_size {
                1 => code.u8(entry.into())?.into(),
                _ => code.u16(entry.into())?,
            };
            Some((table + 2 * u32::from(halfwords)) | 1)
        });
    }

    /// Follows a jump through a table of words. Returns false if `target` is not one.
    pub(super) fn word_table(&mut self, run: &Run, state: &State, target: Value, op: Op) -> bool {
        let (Value::Element(table) | Value::RelativeElement(table) | Value::WithinTable(table)) =
            target
        else {
            return false;
        };
        // A table of cases follows its jump closely. Any other holds pointers to functions.
        if run.mode == Mode::Aarch64 || table.wrapping_sub(run.address) > 16 {
            return false;
        }
        let is_index = |register| match op {
            Op::LoadIndexed { index, .. } | Op::Combine { right: index, shift: 2, .. } => {
                index == register
            }
            _ => true,
        };
        let cases = run.bound.filter(|&(register, _)| is_index(register)).map(|(_, cases)| cases);
        let (code, thumb_bit) = (self.explorer.code, run.mode.thumb_bit());
        if let Value::WithinTable(_) = target {
            let entries =
                (table..).step_by(4).take(cases.unwrap_or(MAX_CASES).min(MAX_CASES) as usize);
            let is_branch = |&entry: &u32| {
                run.mode.decode(code, entry).is_some_and(|it| matches!(it.op, Op::Branch(_)))
            };
            let entries = entries.take_while(is_branch);
            self.queue.extend(entries.map(|entry| (entry | thumb_bit, state.clone())));
            return false;
        }
        let origin = if target == Value::Element(table) { 0 } else { table };
        self.table(run, state, table..table + 4, cases, |entry| {
            Some(code.u32(entry.into())?.wrapping_add(origin) | thumb_bit)
        });
        true
    }

    /// Without a count, a table ends where the first of its targets begins.
    fn table(
        &mut self,
        run: &Run,
        state: &State,
        first_entry: std::ops::Range<u32>,
        cases: Option<u32>,
        target_of: impl Fn(u32) -> Option<u32>,
    ) {
        let size = first_entry.end - first_entry.start;
        let mut end = first_entry.start + size * cases.unwrap_or(MAX_CASES).min(MAX_CASES);
        // The default case often follows the table, and its branch is still waiting.
        let waiting = self.queue.iter().rev().take(8).map(|&(target, _)| target & !1);
        end = waiting.filter(|&target| target > first_entry.start).fold(end, u32::min);
        let mut entry = first_entry.start;
        let mut targets = Vec::new();
        while entry < end && matches!(self.explorer.map.get(entry), Cell::Unexplored | Cell::Data) {
            let Some(target) = target_of(entry) else { break };
            let is_in_table = (first_entry.start..entry + size).contains(&(target & !1));
            let is_near = self.bounds.start <= target && target & !1 <= self.bounds.end;
            if is_in_table || !is_near {
                break;
            }
            if target > entry {
                end = end.min(target & !1);
            }
            self.explorer.map.mark_data(entry, size);
            targets.push(target);
            entry += size;
        }
        if cases != Some(targets.len() as u32) {
            self.unresolved_jump(run, state);
        }
        targets.sort_unstable_by(|a, b| b.cmp(a));
        targets.dedup();
        self.explorer.budget =
            self.explorer.budget.saturating_sub(u64::from(entry - first_entry.start));
        self.queue.extend(targets.into_iter().map(|target| (target, state.clone())));
    }
}
