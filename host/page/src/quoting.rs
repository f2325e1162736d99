//! Chooses the source lines and instructions that a page carries. It is not to hold a whole program.

use std::cmp::Reverse;
use std::time::SystemTime;

use anyhow::Result;
use rustc_hash::FxHashSet;
use stackwire_engine::contents::Contents;
use stackwire_engine::evidence::CONTEXT;
use stackwire_engine::quotes::{Listed, Listings, NEAR_ROWS, Quotes, Reader, WHOLE_ROWS};
use stackwire_profile::listing::{Disassembler, Instruction, Listing};
use stackwire_profile::{LocationId, Module, Profile, Symbol};
use stackwire_views::query::annotation::Annotation;
use stackwire_views::query::functions::function_costs;
use stackwire_views::query::numbering::Numbering;
use stackwire_views::query::own_code::own_costs;
use stackwire_views::query::selection::Series;
use stackwire_views::query::sources::SourceText;
use stackwire_views::query::tree::{CallTree, Function, Kind};

/// By self cost, by total cost, and among the user's own.
const FUNCTIONS_EACH_WAY: usize = 15;
/// A glob can make hundreds of series, and only the first bring the instructions of their functions.
const SERIES_WITH_CODE: usize = 3;
const MOST_INSTRUCTIONS: usize = 30_000;
const MOST_SOURCE_BYTES: usize = 400_000;

/// Each of these two keeps what it is asked for.
struct Quoter<'a> {
    sources: &'a mut dyn SourceText,
    quotes: Quotes,
    bytes: usize,
}

struct Lister<'a> {
    code: &'a mut dyn Disassembler,
    /// The addresses that stacks have, each within its instruction.
    sampled: FxHashSet<(&'a Module, u64)>,
    listings: Listings,
    symbols: Numbering<Vec<Symbol>>,
    instructions: usize,
}

pub fn add(
    contents: &mut Contents,
    code: &mut dyn Disassembler,
    sources: &mut dyn SourceText,
) -> Result<()> {
    let (profile, stacks) = (&contents.profile, &contents.profile.stacks);
    let sampled = stacks.locations().iter().map(|it| (stacks.module(it.module), it.inside()));
    let (listings, symbols) = Default::default();
    let mut lister =
        Lister { code, sampled: sampled.collect(), listings, symbols, instructions: 0 };
    let mut quoter = Quoter { sources, quotes: Quotes::default(), bytes: 0 };
    let events = contents.measures.iter().enumerate().filter(|it| !it.1.weighing().is_by_time());
    for (index, _) in events.take(SERIES_WITH_CODE) {
        let series = contents.series(index, &contents.filter(None, None), None, false)?;
        for function in hottest(profile, &series) {
            Annotation::new(profile, &series, &function, &mut lister, &mut quoter);
        }
    }
    let places = by_samples(contents)?.into_iter().flat_map(|it| stacks.symbols(it));
    for (file, line) in places.filter_map(|it| it.file.as_deref().zip(it.line)) {
        quoter.warning(file, None);
        (line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT))
            .for_each(|line| _ = quoter.indented(file, line));
    }
    (contents.listings, contents.quotes) =
        (Listings { symbols: lister.symbols.items, ..lister.listings }, quoter.quotes);
    Ok(())
}

fn hottest(profile: &Profile, series: &Series) -> Vec<Function> {
    let tree = CallTree::new(profile, series);
    let mut costs = function_costs(&tree);
    costs.retain(|cost| matches!(tree.functions[cost.function].kind, Kind::User | Kind::Kernel));
    let mut wanted = Numbering::default();
    costs.iter().take(FUNCTIONS_EACH_WAY).for_each(|it| _ = wanted.number(it.function));
    for own in own_costs(profile, series).iter().take(FUNCTIONS_EACH_WAY) {
        costs
            .iter()
            .find(|it| tree.functions[it.function].name == own.function)
            .map(|it| wanted.number(it.function));
    }
    costs.sort_by_key(|cost| Reverse(cost.total.weight));
    costs.iter().take(FUNCTIONS_EACH_WAY).for_each(|it| _ = wanted.number(it.function));
    wanted.items.into_iter().map(|it| tree.functions[it].clone()).collect()
}

/// The locations on the stacks of the page's threads and time, the commonest first.
fn by_samples(contents: &Contents) -> Result<Vec<LocationId>> {
    let (profile, stacks) = (&contents.profile, &contents.profile.stacks);
    let (scope, mut counts) =
        (contents.filter(None, None).scope(profile)?, vec![0u64; stacks.nodes().len() + 1]);
    let others = profile
        .slices
        .sampled_waits
        .iter()
        .map(|it| &it.1)
        .chain(profile.calls.census.iter().map(|it| &it.sample));
    // A wait's root may be in any thread.
    for sample in
        profile.samples.iter().chain(others).filter(|it| profile.metadata.sched || scope.keeps(it))
    {
        [sample.kernel_stack, sample.user_stack]
            .iter()
            .for_each(|it| counts[it.0 as usize] += u64::from(sample.count));
    }
    let mut locations =
        Vec::from_iter((0..stacks.locations().len() as u32).map(|it| (0, LocationId(it))));
    for (index, &(caller, leaf)) in stacks.nodes().iter().enumerate().rev() {
        counts[caller.0 as usize] += counts[index + 1];
        locations[leaf.0 as usize].0 += counts[index + 1];
    }
    locations.sort_by_key(|it| Reverse(it.0));
    Ok(locations.into_iter().filter(|it| it.0 > 0).map(|it| it.1).collect())
}

impl SourceText for Quoter<'_> {
    fn indented(&mut self, build_path: &str, line: u32) -> Option<String> {
        let text = self.sources.indented(build_path, line)?;
        if self.bytes < MOST_SOURCE_BYTES {
            let lines = &mut self.quotes.0.entry(build_path.into()).or_default().lines;
            self.bytes += if lines.insert(line, text.clone()).is_none() { text.len() } else { 0 };
        }
        Some(text)
    }

    fn warning(&mut self, build_path: &str, built: Option<SystemTime>) -> Option<String> {
        if built.is_some() || !self.quotes.0.contains_key(build_path) {
            self.quotes.0.entry(build_path.into()).or_default().warning =
                self.sources.warning(build_path, built);
        }
        None
    }
}

impl Lister<'_> {
    fn keep(&mut self, module: &Module, all: Vec<Instruction>) {
        let Some((first, last)) = all.first().zip(all.last()) else { return };
        let has_run = Vec::from_iter(all.iter().map(|it| {
            (it.address..it.address + it.size).any(|at| self.sampled.contains(&(module, at)))
        }));
        let is_shown = |index: usize| {
            all.len() <= WHOLE_ROWS
                || has_run[index.saturating_sub(NEAR_ROWS)..all.len().min(index + NEAR_ROWS + 1)]
                    .contains(&true)
        };
        let mut end = first.address;
        self.listings.functions.push(Listed {
            module: module.clone(),
            addresses: first.address..last.address + last.size,
            sizes: all
                .iter()
                .map(|it| {
                    (
                        it.address.wrapping_sub(std::mem::replace(&mut end, it.address + it.size)),
                        it.size,
                    )
                })
                .collect(),
            texts: all
                .iter()
                .enumerate()
                .map(|(index, it)| if is_shown(index) { it.text.clone() } else { String::new() })
                .collect(),
            symbols: all.iter().map(|it| self.symbols.number(it.symbols.clone())).collect(),
        });
        self.instructions += all.len();
    }
}

impl Disassembler for Lister<'_> {
    fn list(&mut self, module: &Module, addresses: &[u64]) -> Result<Listing, String> {
        let mut built = None;
        for &address in addresses {
            let Listings { functions, failures, .. } = &mut self.listings;
            let is_known = failures.iter().any(|it| it.0 == *module)
                || functions.iter().any(|it| it.holds(module, address));
            if !is_known && self.instructions < MOST_INSTRUCTIONS {
                match self.code.list(module, &[address]) {
                    Ok(listing) => {
                        built = listing.built;
                        self.keep(module, listing.instructions);
                    }
                    Err(why) => failures.push((module.clone(), why)),
                }
            }
        }
        let mut reader =
            Reader { listings: &self.listings, symbols: &self.symbols.items, has_missed: false };
        Ok(Listing { built, ..reader.list(module, addresses)? })
    }
}
