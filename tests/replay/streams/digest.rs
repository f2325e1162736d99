//! Many stacks in a few lines, which change if any frame of any stack does.

use std::collections::BTreeMap;

use crate::harness::*;

const CHAINS_SHOWN: usize = 12;

/// The commonest first.
fn tally(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().map(|(item, count)| format!("{count} {item}")).collect()
}

fn chain(sample: &Sample) -> String {
    let functions = sample.functions();
    let spell = |run: &[&str]| match run.len() {
        1 => run[0].to_owned(),
        times => format!("{} x{times}", run[0]),
    };
    let runs = Vec::from_iter(functions.chunk_by(|a, b| a == b).map(spell));
    format!("{}: {}", sample.end, runs.join(" < "))
}

pub fn of(samples: &[Sample]) -> String {
    let frames = || samples.iter().flat_map(|it| &it.frames).filter(|it| !it.kernel);
    let place = |it: &Frame| format!("{} {:?} {:?}\n", it.address, it.function, it.line);
    let checksum = crc32fast::hash(frames().map(place).collect::<String>().as_bytes());
    let mut chains = tally(samples.iter().map(chain));
    chains.truncate(CHAINS_SHOWN);
    format!(
        "Ends: {}\nSources: {}\nFrames: {}\nTheir addresses, names and lines: {checksum:08x}\n\n{}",
        tally(samples.iter().map(|it| it.end.clone())).join(", "),
        tally(samples.iter().filter_map(|it| it.stack_source.clone())).join(", "),
        tally(frames().map(|it| it.via.clone())).join(", "),
        chains.join("\n"),
    )
}
