//! Which frames are the user's own, and not the kernel's or those of a language's libraries.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stackwire_profile::{Frame, Profile, names};

use crate::query::lines::Line;
use crate::query::selection::{Cost, Series};

const SYSTEM_MODULES: [&str; 2] = ["[", "ld-"];
/// After `lib`.
const SYSTEM_LIBRARIES: &[&str] = &[
    "c.",
    "c-",
    "m.",
    "m-",
    "rt.",
    "rt-",
    "dl.",
    "dl-",
    "pthread",
    "stdc++",
    "c++",
    "gcc_s",
    "atomic",
    "uClibc",
    "stackwire-heap",
];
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

fn is_system_module(module: &str) -> bool {
    let is_listed = match module.strip_prefix("lib") {
        Some(library) => SYSTEM_LIBRARIES.iter().any(|start| library.starts_with(start)),
        None => SYSTEM_MODULES.iter().any(|start| module.starts_with(start)),
    };
    names::is_agent(module) || is_listed && !is_generated(module)
}

fn is_generated(module: &str) -> bool {
    module.starts_with("[generated code") || module.ends_with(".map") || module.ends_with(".dump")
}

/// Of a function in user mode, as far as its names tell.
pub fn is_system(function: &str, module: &str) -> bool {
    is_system_module(module)
        || function.ends_with("@plt")
        || SYSTEM_NAMES.iter().any(|start| function.starts_with(start))
}

fn is_own(frame: &Frame) -> bool {
    let is_system_file = |file: &str| SYSTEM_FOLDERS.iter().any(|folder| file.contains(folder));
    !(frame.module.kernel
        || is_system(frame.symbol.function.as_deref().unwrap_or_default(), frame.module.name())
        || frame.symbol.file.as_deref().is_some_and(is_system_file))
}

/// The places of the user's own among the frames of one stack, which come leaf first.
pub fn own_frames(frames: &[Frame]) -> Vec<usize> {
    let own = (0..frames.len()).filter(|&index| is_own(&frames[index])).collect();
    without_static_libraries(own, |&index| frames[index])
}

/// In a program that has lines, what has none came from a static library.
fn without_static_libraries<'a, T>(mut own: Vec<T>, frame: impl Fn(&T) -> Frame<'a>) -> Vec<T> {
    if let Some(with_lines) = own.iter().map(&frame).find(|it| it.symbol.line.is_some()) {
        let is_library = |it: Frame| {
            it.location.module == with_lines.location.module && it.symbol.line.is_none()
        };
        own.retain(|it| !is_library(frame(it)));
    }
    own
}

/// One of the user's functions, with the samples in which it is the nearest of those to the leaf.
pub struct OwnCost<'a> {
    pub function: Cow<'a, str>,
    pub module: &'a str,
    pub cost: Cost,
    /// The file and line that have most of that.
    pub hottest: Option<(&'a str, u32)>,
}

/// The costliest comes first. Code that has lines is likelier the user's than a library without any.
pub fn own_costs<'a>(profile: &'a Profile, series: &Series) -> Vec<OwnCost<'a>> {
    let (stacks, mut by_stack) = (&profile.stacks, FxHashMap::<_, Cost>::default());
    series
        .samples
        .iter()
        .for_each(|it| *by_stack.entry(it.sample.user_stack).or_default() += it.cost());
    let (mut costs, mut own_at) =
        (BTreeMap::<_, BTreeMap<_, Cost>>::new(), FxHashMap::<_, Vec<_>>::default());
    for (stack, cost) in by_stack {
        let mut own = Vec::new();
        for location in stacks.walk(stack) {
            own.extend_from_slice(
                own_at
                    .entry(location)
                    .or_insert_with(|| stacks.frames_at(location).filter(is_own).collect()),
            );
        }
        let own = without_static_libraries(own, |&frame| frame);
        let is_known = |it: &&Frame| it.symbol.line.is_some() || is_generated(it.module.name());
        if let Some(&frame) = own.iter().find(is_known).or(own.first()) {
            let Line { function, module, place } = Line::of(frame);
            *costs.entry((function, module)).or_default().entry(place).or_default() += cost;
        }
    }
    let mut costs = Vec::from_iter(costs.into_iter().map(|((function, module), lines)| OwnCost {
        function,
        module,
        cost: lines.values().copied().sum(),
        hottest: lines.into_iter().max_by_key(|(_, cost)| cost.weight).and_then(|(place, _)| place),
    }));
    costs.sort_by_key(|it| Reverse(it.cost.weight));
    costs
}

pub fn is_tracer(frame: &Frame) -> bool {
    let name = frame.symbol.function.as_deref().unwrap_or_default();
    frame.module.kernel && TRACER.iter().any(|start| name.starts_with(start))
}
