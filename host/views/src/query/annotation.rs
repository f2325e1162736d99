//! One function's cost, by source line and by instruction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use stackwire_profile::listing::Disassembler;
use stackwire_profile::{Frame, ModuleId, Profile, Symbol};

use crate::query::frames::function_name;
use crate::query::selection::{Cost, Series, Weighted};
use crate::query::sources::Sources;
use crate::query::tally::{Costs, distinct};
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
pub struct Hit<'a> {
    pub frame: Frame<'a>,
    pub is_leaf: bool,
}

impl Hit<'_> {
    /// Within the instruction that ran, or that made the call.
    fn address(&self) -> u64 {
        self.frame.location.address.wrapping_sub(self.frame.location.is_return_address.into())
    }
}

/// Every frame of a sample, and whether it has the sample's self cost.
pub fn hits<'a>(profile: &'a Profile, weighted: &Weighted) -> impl Iterator<Item = Hit<'a>> {
    let is_running = weighted.state.is_none();
    let frames = profile.frames(&weighted.sample).enumerate();
    frames.map(move |(depth, frame)| Hit { frame, is_leaf: depth == 0 && is_running })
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
        sources: &mut Sources,
    ) -> Self {
        let is_its = |hit: &Hit| {
            function_name(&hit.frame) == function.name && hit.frame.module.name() == function.module
        };
        let paths = distinct(&series.samples).into_iter();
        let paths = paths.map(|(it, cost)| (hits(profile, it).filter(is_its).collect(), cost));
        let paths: Vec<(Vec<_>, _)> =
            paths.filter(|(hits, _): &(Vec<_>, _)| !hits.is_empty()).collect();
        let all_hits: Vec<_> = paths.iter().flat_map(|(hits, _)| hits).collect();
        let mut annotation = Self::of_hits(profile, function, &all_hits, code, sources);
        paths.iter().for_each(|(hits, cost)| annotation.charge(hits, *cost));
        annotation
    }

    /// With no costs yet.
    pub fn of_hits(
        profile: &Profile,
        function: &Function,
        hits: &[&Hit],
        code: &mut dyn Disassembler,
        sources: &mut Sources,
    ) -> Self {
        let mut annotation = Self::default();
        let row_places = annotation.list(profile, function, hits, code, sources);
        let sampled = hits.iter().map(|hit| place_of(hit.frame.symbol));
        let known = sampled.chain(row_places.iter().filter(|it| it.is_some()).cloned()).collect();
        annotation.quote(known, sources);
        for (index, place) in row_places.iter().enumerate() {
            annotation.instructions[index].line = annotation.line_at(place);
        }
        annotation
    }

    /// Adds the instructions, and returns the place of each.
    fn list(
        &mut self,
        profile: &Profile,
        function: &Function,
        hits: &[&Hit],
        code: &mut dyn Disassembler,
        sources: &mut Sources,
    ) -> Vec<Option<Place>> {
        let mut by_module = BTreeMap::<u32, BTreeSet<u64>>::new();
        for hit in hits {
            by_module.entry(hit.frame.location.module.0).or_default().insert(hit.address());
        }
        let (is_inlined, mut places) = (hits.iter().any(|hit| hit.frame.inlined), Vec::new());
        sources.built = None;
        for (module, addresses) in by_module {
            let module = ModuleId(module);
            let sampled = Vec::from_iter(addresses.iter().copied());
            let listing = code.list(profile.stacks.module(module), &sampled);
            let listing = listing.map_err(|why| self.why_no_instructions = Some(why));
            let listing = listing.unwrap_or_default();
            sources.built = listing.built;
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
        places
    }

    fn quote(&mut self, known: BTreeSet<Option<Place>>, sources: &mut Sources) {
        let margin = if self.instructions.is_empty() { CONTEXT } else { 0 };
        let (mut places, mut last) = (known.clone(), None);
        for (file, line) in known.iter().flatten() {
            let from = match last.replace((file, *line)) {
                Some((same, before)) if same == file && line - before <= WIDEST_GAP => before,
                Some((same, _)) if same == file => line.saturating_sub(margin),
                _ => {
                    self.source_warnings.extend(sources.warning(file));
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

    fn line_at(&self, place: &Option<Place>) -> Option<usize> {
        self.lines.binary_search_by(|line| line.place.cmp(place)).ok()
    }

    pub fn line_of(&self, hit: &Hit) -> Option<usize> {
        self.line_at(&place_of(hit.frame.symbol))
    }

    pub fn row_of(&self, hit: &Hit) -> Option<usize> {
        let (module, address) = (hit.frame.location.module, hit.address());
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
