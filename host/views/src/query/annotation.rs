//! One function's cost, by source line and by instruction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use rustc_hash::FxHashSet;
use stackwire_profile::listing::Disassembler;
use stackwire_profile::{Frame, LocationId, ModuleId, Profile, StackId, Symbol};

use crate::query::frames::function_name;
use crate::query::numbering::Numbering;
use crate::query::selection::{Cost, Series, Weighted};
use crate::query::sources::SourceText;
use crate::query::tally::Costs;
use crate::query::tree::Function;

/// Lines without code are quoted where no more than this many lie between two that have some.
const WIDEST_GAP: u32 = 12;
/// Without the binary only the sampled lines are known, and these many around each are quoted.
const CONTEXT: u32 = 2;

/// A file as the compiler named it, and a line's number.
pub type Place = (String, u32);

#[derive(Default)]
pub struct Annotation {
    pub costs: Costs,
    /// In the order of the source. The cost of code without line numbers is in one without a place.
    pub lines: Vec<SourceLine>,
    /// In order of address. Of an inlined function, only its own among those of its callers.
    pub instructions: Vec<Row>,
    pub why_no_instructions: Option<String>,
    /// Why the source is missing, or may be wrong.
    pub source_warnings: Vec<String>,
}

pub struct SourceLine {
    pub place: Option<Place>,
    pub text: Option<String>,
    pub costs: Costs,
}

pub struct Row {
    module: ModuleId,
    pub address: u64,
    size: u64,
    pub text: String,
    /// An index into the lines.
    pub line: Option<usize>,
    /// The function, inlined into this one, that it comes from. It has that one's self cost.
    pub inlined: Option<String>,
    pub costs: Costs,
}

/// A frame of the function in one sample.
#[derive(Clone, Copy)]
struct Hit<'a> {
    frame: Frame<'a>,
    is_leaf: bool,
}

/// The function's frames in each stack that has it, with the cost of the stacks that have the same.
fn paths_through<'a>(
    profile: &'a Profile,
    series: &Series,
    function: &Function,
) -> Vec<(Vec<Hit<'a>>, Cost)> {
    let stacks = &profile.stacks;
    let is_its = |frame: &Frame| {
        function_name(frame) == function.name && frame.module.name() == function.module
    };
    let locations = (0..stacks.locations().len() as u32).map(LocationId);
    let is_there = Vec::from_iter(locations.map(|it| stacks.frames_at(it).any(|it| is_its(&it))));
    // For each stack, the part of it that ends in the function's innermost frame.
    let mut nearest = vec![StackId::EMPTY];
    for (&(caller, leaf), id) in stacks.nodes().iter().zip(1..) {
        nearest.push(if is_there[leaf.0 as usize] {
            StackId(id)
        } else {
            nearest[caller.0 as usize]
        });
    }
    let near = |stack: StackId| nearest[stack.0 as usize];
    let (mut keys, mut costs) = (Numbering::default(), Vec::new());
    for weighted @ Weighted { sample, state } in &series.samples {
        let parts = [sample.kernel_stack, sample.user_stack];
        if let Some(top) = parts.into_iter().find(|&it| it != StackId::EMPTY)
            && parts.map(near) != [StackId::EMPTY; 2]
        {
            let number = keys.number((parts.map(near), near(top) == top && state.is_none()));
            costs.resize(keys.items.len(), Cost::default());
            costs[number] += weighted.cost();
        }
    }
    let hits = |(parts, is_on_top): ([StackId; 2], bool)| {
        let outwards = |part| std::iter::successors(stacks.pop(part), |it| stacks.pop(near(it.0)));
        let frames = parts.into_iter().flat_map(outwards).flat_map(|it| stacks.frames_at(it.1));
        let frames = frames.enumerate().filter(|(_, frame)| is_its(frame));
        frames.map(|(depth, frame)| Hit { frame, is_leaf: is_on_top && depth == 0 }).collect()
    };
    keys.items.into_iter().map(hits).zip(costs).collect()
}

fn place_of(symbol: &Symbol) -> Option<Place> {
    symbol.file.clone().zip(symbol.line)
}

impl Annotation {
    pub fn new(
        profile: &Profile,
        series: &Series,
        function: &Function,
        code: &mut dyn Disassembler,
        sources: &mut dyn SourceText,
    ) -> Self {
        let paths = paths_through(profile, series, function);
        let mut hits = Vec::from_iter(paths.iter().flat_map(|(hits, _)| hits));
        let mut seen = FxHashSet::default();
        hits.retain(|hit| seen.insert(std::ptr::from_ref(hit.frame.symbol)));
        let mut annotation = Self::default();
        let (row_places, built) = annotation.list(profile, function, &hits, code);
        let sampled = hits.iter().map(|hit| place_of(hit.frame.symbol));
        let known = sampled.chain(row_places.iter().filter(|it| it.is_some()).cloned()).collect();
        annotation.quote(known, sources, built);
        for (index, place) in row_places.iter().enumerate() {
            annotation.instructions[index].line =
                annotation.line_at(place.as_ref().map(|it| (&*it.0, it.1)));
        }
        paths.iter().for_each(|(hits, cost)| annotation.charge(hits, *cost));
        annotation
    }

    /// Adds the instructions, and returns the place of each and when the binary was built.
    fn list(
        &mut self,
        profile: &Profile,
        function: &Function,
        hits: &[&Hit],
        code: &mut dyn Disassembler,
    ) -> (Vec<Option<Place>>, Option<SystemTime>) {
        let mut by_module = BTreeMap::<u32, BTreeSet<u64>>::new();
        for hit in hits {
            by_module
                .entry(hit.frame.location.module.0)
                .or_default()
                .insert(hit.frame.location.inside());
        }
        let (is_inlined, mut places) = (hits.iter().any(|hit| hit.frame.inlined), Vec::new());
        let mut built = None;
        for (module, addresses) in by_module {
            let module = ModuleId(module);
            let sampled = Vec::from_iter(addresses.iter().copied());
            let listing = code.list(profile.stacks.module(module), &sampled);
            let listing = listing.map_err(|why| self.why_no_instructions = Some(why));
            let listing = listing.unwrap_or_default();
            built = listing.built;
            for instruction in listing.instructions {
                let (address, size, symbols) =
                    (instruction.address, instruction.size, instruction.symbols);
                let is_named = |symbol: &Symbol| symbol.function.as_ref() == Some(&function.name);
                let has_run =
                    addresses.range(address..address.saturating_add(size)).next().is_some();
                let depth = match symbols.iter().position(is_named) {
                    None if is_inlined && !has_run => continue,
                    depth => depth.unwrap_or(symbols.len().saturating_sub(1)),
                };
                places.push(symbols.get(depth).and_then(place_of));
                let inlined = depth.checked_sub(1).and_then(|it| symbols[it].function.clone());
                let (text, costs) = (instruction.text, Costs::default());
                self.instructions.push(Row {
                    module,
                    address,
                    size,
                    text,
                    line: None,
                    inlined,
                    costs,
                });
            }
        }
        // The recording keeps the lines of what was sampled, even if the binary at hand has none.
        for hit in hits {
            if let Some(place) = self.row_of(hit).map(|row| &mut places[row]) {
                *place = place.take().or_else(|| place_of(hit.frame.symbol));
            }
        }
        (places, built)
    }

    fn quote(
        &mut self,
        known: BTreeSet<Option<Place>>,
        sources: &mut dyn SourceText,
        built: Option<SystemTime>,
    ) {
        let margin = if self.instructions.is_empty() { CONTEXT } else { 0 };
        let (mut places, mut last) = (known.clone(), None);
        for (file, line) in known.iter().flatten() {
            let from = match last.replace((file, *line)) {
                Some((same, before)) if same == file && line - before <= WIDEST_GAP => before,
                Some((same, _)) if same == file => line.saturating_sub(margin),
                _ => {
                    self.source_warnings.extend(sources.warning(file, built));
                    line.saturating_sub(margin)
                }
            };
            let around = from..=line.saturating_add(margin);
            let quotable = around.filter(|&line| sources.indented(file, line).is_some());
            places.extend(quotable.map(|line| Some((file.clone(), line))));
        }
        let lines = places.into_iter().map(|place| {
            let text = place.as_ref().and_then(|(file, line)| sources.indented(file, *line));
            SourceLine { place, text, costs: Costs::default() }
        });
        self.lines = lines.collect();
    }

    fn line_at(&self, place: Option<(&str, u32)>) -> Option<usize> {
        let compare = |line: &SourceLine| line.place.as_ref().map(|it| (&*it.0, it.1)).cmp(&place);
        self.lines.binary_search_by(compare).ok()
    }

    fn line_of(&self, hit: &Hit) -> Option<usize> {
        self.line_at(hit.frame.symbol.file.as_deref().zip(hit.frame.symbol.line))
    }

    fn row_of(&self, hit: &Hit) -> Option<usize> {
        let (module, address) = (hit.frame.location.module, hit.frame.location.inside());
        let after = self
            .instructions
            .partition_point(|row| (row.module.0, row.address) <= (module.0, address));
        let row = &self.instructions[after.checked_sub(1)?];
        (row.module == module && address - row.address < row.size).then(|| after - 1)
    }

    /// A recursive function can have a line on one stack many times, and it counts once.
    fn charge(&mut self, hits: &[Hit], cost: Cost) {
        let add = |costs: &mut Costs, is_leaf: bool| {
            costs.total += cost;
            costs.own += if is_leaf { cost } else { Cost::default() };
        };
        add(&mut self.costs, hits[0].is_leaf);
        let (mut lines, mut rows) = (BTreeSet::new(), BTreeSet::new());
        for hit in hits {
            if let Some(line) = self.line_of(hit).filter(|&line| lines.insert(line)) {
                add(&mut self.lines[line].costs, hit.is_leaf);
            }
            if let Some(row) = self.row_of(hit).filter(|&row| rows.insert(row)) {
                add(&mut self.instructions[row].costs, hit.is_leaf);
            }
        }
    }
}

/// The places of `costs`, with the highest total first. Equals keep their order.
pub fn hottest_first(costs: impl Iterator<Item = Costs>) -> Vec<usize> {
    let mut ranked: Vec<_> = costs.enumerate().collect();
    ranked.sort_by_key(|(_, costs)| Reverse((costs.total.weight, costs.own.weight)));
    ranked.into_iter().map(|(index, _)| index).collect()
}
