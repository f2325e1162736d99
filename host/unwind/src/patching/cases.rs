//! Where the computed jumps of a Thumb function can lead.

use rustc_hash::FxHashSet;

use crate::decode::{Op, PC};
use crate::probing::graph::Graph;
use crate::probing::thumb;
use crate::thumb1_switch::Entries;

/// A table of cases follows its jump this closely.
const TABLE_REACH: u64 = 32;
const MAX_CASES: usize = 4096;
/// A jump through a table of words comes at most so many instructions after their load.
const LOAD_REACH: usize = 4;

/// The cases of its tables, and more. Labels whose addresses are kept in data are not among them.
///
/// None if it may jump elsewhere, as libgcc's division does into an unrolled loop. Also if something may
/// look at its pc, as C libraries do around system calls.
pub(super) fn hidden_targets(graph: &Graph) -> Option<FxHashSet<u64>> {
    let (text, mut targets) = (graph.text, FxHashSet::default());
    let code = text.view(graph.entry);
    let blocks = graph.nodes.keys().flat_map(|&at| thumb::block(code, at).unwrap_or_default());
    let ops = Vec::from_iter(blocks.map(|(at, instruction)| (at, instruction.op)));
    let is_opaque = |op: Op| match op {
        Op::Call(callee) => Entries::of(code, callee).is_some(),
        op => op == Op::SystemCall,
    };
    ops.iter().all(|it| !is_opaque(it.1)).then_some(())?;
    let (mut has_jumps, mut has_pointers) = (false, false);
    for (&at, node) in &graph.nodes {
        let Some(is_switch) = graph.is_switch(at, node) else { continue };
        let end = at + node.instruction.size;
        let mut latest = ops[..ops.partition_point(|it| it.0 < end)].iter().rev().take(LOAD_REACH);
        match latest.clone().next()?.1 {
            Op::TableBranch { entry_size, .. } => {
                add_cases(graph, end, entry_size as usize, &mut targets)?
            }
            _ if !is_switch => has_pointers = true,
            _ if latest.any(|it| matches!(it.1, Op::LoadIndexed { .. })) => {
                add_cases(graph, end, 4, &mut targets)?
            }
            _ => return None,
        }
        has_jumps = true;
    }
    let is_explained = has_jumps || text.has_handlers(graph.entry);
    (is_explained || graph.nodes.values().all(|node| !node.is_swept)).then_some(())?;
    (!has_pointers || !takes_own_labels(graph, &ops)).then_some(targets)
}

/// For the jump that ends at `end`. None unless a table follows it, whose first case is an instruction.
fn add_cases(graph: &Graph, end: u64, size: usize, targets: &mut FxHashSet<u64>) -> Option<()> {
    let table =
        (end..end + TABLE_REACH).step_by(2).find(|&it| !graph.text.may_be_instruction(it))?;
    let (table, code) =
        (if size == 4 { table.next_multiple_of(4) } else { table }, graph.text.view(end));
    let is_in_table = |at: &u64| graph.nodes.range(table..=*at).next().is_none();
    let cases = |entry| {
        let word = u64::from(code.u32(entry).unwrap_or(0));
        match size {
            4 => [word, table + word].map(|it| it & 0xffff_fffe),
            _ => [end + 2 * (word & ((1 << (8 * size)) - 1)); 2],
        }
    };
    (is_in_table(&table) && cases(table).iter().any(|it| graph.nodes.contains_key(it)))
        .then_some(())?;
    targets.extend((table..).step_by(size).take(MAX_CASES).take_while(is_in_table).flat_map(cases));
    Some(())
}

/// Whether it works out the address of an instruction of its own, to which it may then add anything.
fn takes_own_labels(graph: &Graph, ops: &[(u64, Op)]) -> bool {
    let code = graph.text.view(graph.entry);
    let is_label = |address: u32| {
        u64::from(address & !1) != graph.entry && graph.nodes.contains_key(&(address & !1).into())
    };
    let adds = Vec::from_iter(
        ops.iter()
            .filter(|it| matches!(it.1, Op::Combine { right: PC, .. }))
            .map(|it| it.0 as u32 + 4),
    );
    let highs = Vec::from_iter(ops.iter().filter_map(|it| {
        if let Op::HighHalf { value, .. } = it.1 { Some(value << 16) } else { None }
    }));
    ops.iter().any(|&(_, op)| match op {
        Op::Add { from: PC, .. } => true,
        Op::Address { value, .. } => is_label(value),
        Op::Number { value, .. } => {
            value & 1 == 1 && highs.iter().any(|high| is_label(high | value))
        }
        Op::Literal { address, .. } => code.u32(address.into()).is_some_and(|word| {
            adds.iter()
                .chain(&[0])
                .map(|pc| pc.wrapping_add(word))
                .any(|it| it & 1 == 1 && is_label(it))
        }),
        _ => false,
    })
}
