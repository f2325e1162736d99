//! The jump tables that 32-bit ARM compilers put among the instructions.

use super::map::Cell;
use super::state::State;
use super::step::Run;
use super::trace::Trace;
use super::value::Value;
use crate::decode::{Mode, Op, PC};
use crate::thumb1_switch::Entries;

const MAX_CASES: u32 = 4096;
/// A table of cases follows its jump this closely. Any other holds pointers to functions.
const TABLE_REACH: u32 = 32;

impl Run {
    fn most_cases(&self) -> u32 {
        self.bound.map_or(MAX_CASES, |(_, cases)| cases.min(MAX_CASES))
    }
}

impl Trace<'_, '_> {
    /// The table of `tbb` or `tbh`, which holds distances in halfwords.
    pub(super) fn offset_table(&mut self, run: &Run, state: &State, base: u8, entry_size: u32) {
        let (code, pc) = (self.explorer.code, run.address + 4);
        let table = match state.get(base) {
            _ if base == PC => pc,
            Value::Address(table) if table.wrapping_sub(pc) <= TABLE_REACH => table,
            _ => return self.unresolved_jump(run, state),
        };
        self.table(run, state, table..table + entry_size, |entry| {
            let halfwords = match entry_size {
                1 => code.u8(entry.into())?.into(),
                _ => code.u16(entry.into())?,
            };
            Some((pc + 2 * u32::from(halfwords)) | 1)
        });
    }

    /// The table after a call of one of Thumb-1's switch helpers.
    pub(super) fn helper_table(&mut self, run: &Run, entries: Entries) {
        let (code, table) = (self.explorer.code, (run.address + 4).next_multiple_of(entries.size));
        let mut state = run.state.clone();
        state.set(self.explorer.arch.lr(), Value::Spent);
        self.table(run, &state, table..table + entries.size, |entry| {
            entries.case(code, table, entry)
        });
    }

    /// Follows a jump through a table of words. Returns false if `target` is not one.
    pub(super) fn word_table(&mut self, run: &Run, state: &State, target: Value) -> bool {
        let (Value::Element(table) | Value::RelativeElement(table) | Value::WithinTable(table)) =
            target
        else {
            return false;
        };
        if run.mode == Mode::Aarch64 || table.wrapping_sub(run.address) > TABLE_REACH {
            return false;
        }
        let (code, thumb_bit) = (self.explorer.code, run.mode.thumb_bit());
        if let Value::WithinTable(_) = target {
            let entries = (table..).step_by(4).take(run.most_cases() as usize);
            let is_branch = |&entry: &u32| {
                run.mode.decode(code, entry).is_some_and(|it| matches!(it.op, Op::Branch(_)))
            };
            let entries = entries.take_while(is_branch);
            self.queue.extend(entries.map(|entry| (entry | thumb_bit, state.clone())));
            return false;
        }
        let origin = if target == Value::Element(table) { 0 } else { table };
        self.table(run, state, table..table + 4, |entry| {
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
        target_of: impl Fn(u32) -> Option<u32>,
    ) {
        let size = first_entry.end - first_entry.start;
        let mut end = first_entry.start + size * run.most_cases();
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
        if run.most_cases() != targets.len() as u32 {
            self.unresolved_jump(run, state);
        }
        targets.sort_unstable_by(|a, b| b.cmp(a));
        targets.dedup();
        self.explorer.budget =
            self.explorer.budget.saturating_sub(u64::from(entry - first_entry.start));
        self.queue.extend(targets.into_iter().map(|target| (target, state.clone())));
    }
}
