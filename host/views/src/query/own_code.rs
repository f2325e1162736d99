//! Which frames are the user's own, and not the kernel's or those of a language's libraries.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackwire_profile::{Frame, Profile, StackId, Stacks};

use crate::query::frames::function_name;
use crate::query::selection::Series;
use crate::query::tally::{Costs, distinct};

const SYSTEM_MODULES: &str = "[ libc. libc- libm. libm- libpthread librt. librt- libdl. libdl- ld- \
    libstdc++ libc++ libgcc_s libatomic libuClibc";
/// For what is inlined or linked statically. Names that start with `_` are reserved for the system.
const SYSTEM_NAMES: [&str; 12] = [
    "_",
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "<alloc::",
    "operator new",
    "operator delete",
    "pthread_",
    "start_thread",
    "clone",
];
const SYSTEM_FOLDERS: [&str; 5] = ["/include/c++/", "/sysdeps/", "/glibc", "/rustc/", "/rustlib/"];
/// The kernel's frames between a tracepoint and its sample.
const TRACER: [&str; 5] = ["perf_trace_", "perf_tp_event", "__traceiter_", "trace_", "__do_trace_"];

fn is_own(frame: &Frame) -> bool {
    let (module, symbol) = (frame.module.name(), frame.symbol);
    let is_system_name = |name: &str| {
        name.ends_with("@plt") || SYSTEM_NAMES.iter().any(|start| name.starts_with(start))
    };
    let is_system_file = |file: &str| SYSTEM_FOLDERS.iter().any(|folder| file.contains(folder));
    !(frame.module.kernel
        || SYSTEM_MODULES.split(' ').any(|start| module.starts_with(start))
        || symbol.function.as_deref().is_some_and(is_system_name)
        || symbol.file.as_deref().is_some_and(is_system_file))
}

/// The places of the user's own among the frames of one stack, which come leaf first.
pub fn own_frames(frames: &[Frame]) -> Vec<usize> {
    let mut own: Vec<_> = (0..frames.len()).filter(|&index| is_own(&frames[index])).collect();
    // In a program that has lines, what has none came from a static library.
    let with_lines = own.iter().map(|&index| &frames[index]).find(|it| it.symbol.line.is_some());
    if let Some(module) = with_lines.map(|frame| frame.location.module) {
        let is_library = |it: &Frame| it.location.module == module && it.symbol.line.is_none();
        own.retain(|&index| !is_library(&frames[index]));
    }
    own
}

/// Each of the user's functions, with the samples in which it is the nearest of those to the leaf
/// as its total. The costliest comes first.
pub fn own_costs<'a>(profile: &'a Profile, series: &Series) -> Vec<(Cow<'a, str>, Costs)> {
    let mut costs = BTreeMap::<_, Costs>::new();
    for (weighted, cost) in distinct(&series.samples) {
        let frames: Vec<_> = profile.frames(&weighted.sample).collect();
        if let Some(&depth) = own_frames(&frames).first() {
            let costs = costs.entry(function_name(&frames[depth])).or_default();
            costs.total += cost;
            if depth == 0 {
                costs.own += cost;
            }
        }
    }
    let mut costs: Vec<_> = costs.into_iter().collect();
    costs.sort_by_key(|(_, costs)| Reverse(costs.total.weight));
    costs
}

pub fn is_tracer(frame: &Frame) -> bool {
    let name = frame.symbol.function.as_deref().unwrap_or_default();
    frame.module.kernel && TRACER.iter().any(|start| name.starts_with(start))
}

/// The stack as it was when it reached the tracepoint.
pub fn without_tracer(stacks: &Stacks, mut stack: StackId) -> StackId {
    while let Some((caller, leaf)) = stacks.pop(stack)
        && stacks.frames_at(leaf).next_back().is_some_and(|frame| is_tracer(&frame))
    {
        stack = caller;
    }
    stack
}
