//! The C library's code in which `pthread_cancel` may unwind a thread from any instruction.
//!
//! glibc allows that around each system call that can wait, between calls of two small functions. The
//! unwinder would stop in a stub and skip the destructors, so nothing there is patched or evicted.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::decode::Op;
use crate::probing::graph::Graph;
use crate::probing::text::Text;

/// How far the two calls can be from the system call, and their functions from each other.
const REACH: u64 = 128;
const NEIGHBOURS: u64 = 1024;
/// Thumb code makes system calls through this: `push {r7, lr}; mov r7, ip; svc 0`.
const HELPER: [u8; 6] = [0x80, 0xb5, 0x67, 0x46, 0x00, 0xdf];

#[derive(Default)]
pub(super) struct Cancellation {
    /// The starts of the functions that run wholly or partly within those windows.
    pub functions: FxHashSet<u64>,
}

impl Cancellation {
    pub fn new(texts: &[&Text]) -> Self {
        let mut this = Self::default();
        texts.iter().for_each(|text| this.add(text));
        this
    }

    fn add(&mut self, text: &Text) {
        let mut pairs = FxHashMap::<_, u32>::default();
        for range in &text.module.elf.code {
            let code = text.view(range.start);
            let ops = (range.start..range.end).step_by(text.alignment() as usize);
            let ops = ops.filter_map(|at| Some((at, text.mode.decode(code, at as u32)?.op)));
            // Each with its callee, or with None for a system call.
            let calls = Vec::from_iter(ops.filter_map(|(at, op)| match op {
                Op::SystemCall => Some((at, None)),
                Op::Call(callee) if is_helper(text, callee) => {
                    self.functions.insert((callee & !1).into());
                    Some((at, None))
                }
                Op::Call(callee) => Some((at, Some(u64::from(callee & !1)))),
                _ => None,
            }));
            for window in calls.windows(3) {
                if let [(from, Some(enable)), (_, None), (to, Some(disable))] = *window
                    && to - from < REACH
                    && (1..NEIGHBOURS).contains(&enable.abs_diff(disable))
                {
                    *pairs.entry([enable, disable]).or_default() += 1;
                }
            }
        }
        for start in pairs.into_iter().filter(|it| it.1 > 1).flat_map(|it| it.0) {
            self.functions.insert(start);
            // They may call a helper for their atomic operation.
            let graph = Graph::explore(text, start, &[], 0);
            self.functions.extend(graph.iter().flat_map(callees));
        }
    }

    pub fn is_near(&self, graph: &Graph) -> bool {
        self.functions.contains(&graph.entry)
            || callees(graph).any(|it| self.functions.contains(&it))
    }
}

fn callees(graph: &Graph) -> impl Iterator<Item = u64> {
    graph.calls().filter_map(|at| {
        match graph.text.mode.decode(graph.text.view(at), at as u32)?.op {
            Op::Call(callee) => Some((callee & !1).into()),
            _ => None,
        }
    })
}

fn is_helper(text: &Text, callee: u32) -> bool {
    text.view(callee.into()).has((callee & !1).into(), &HELPER)
}
