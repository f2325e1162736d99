//! Plans the patches that make a file's functions tell of their calls, with no help from the kernel's probes.
//!
//! The first instruction of a function, and each that leaves it, becomes a branch to a stub. The stub
//! makes a system call that does nothing, carries out that instruction, and goes back. No return
//! address ever points into a stub. [`stackwire_protocol::patches`] says how patches are put in.

mod assembler;
mod cancellation;
mod cases;
mod functions;
mod islands;
mod moving;
mod references;
mod stubs;

use std::cell::OnceCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use stackwire_protocol::patches::{self, Change, Form, Link, NO_FUNCTION, Stage};
use stackwire_stream::marker::Origins;

use crate::decode::Mode;
use crate::probing::text::Text;
use crate::probing::{Obstacle, Operand};
use crate::{Arch, ElfAddress, Module};
use assembler::Assembler;
use cancellation::Cancellation;
use functions::{Exit, Function};
use islands::{Islands, Land, holds_long_branch};
use references::References;
pub use stubs::Hook;
use stubs::Site;

/// How many tail calls in a row are followed.
const MAX_TAIL_CALLS: usize = 4;

/// A function whose calls are wanted.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub start: u64,
    pub is_thumb: bool,
    /// The starts of the parts that the compiler has moved out of it.
    pub cold: Vec<ElfAddress>,
    /// What to copy at its entry.
    pub words: Vec<Operand>,
    pub returns_float: bool,
    pub shows_stack: bool,
    /// Threads of an ordinary priority say nothing. It must be a function whose callers keep nothing in the flags.
    pub is_for_real_time: bool,
}

/// A wish that is granted.
#[derive(Clone, Debug)]
pub struct Patched {
    /// The function, its cold parts, and the functions that it jumps to.
    pub code: Vec<Range<u64>>,
    pub return_slots: Option<Vec<i32>>,
    /// It can end with a jump that is not followed.
    pub may_jump_away: bool,
    /// Tail calls can lead back to it.
    pub may_reenter: bool,
}

pub struct Plan {
    /// Its path is not yet known.
    pub file: patches::File,
    pub origins: Origins,
    /// For each wish. These have the first numbers, and the functions that they jump to the next ones.
    pub functions: Vec<Result<Patched, Obstacle>>,
    pub numbers_used: usize,
    /// Each is a function, and one whose exits it needs.
    pub needs: Vec<(u16, u16)>,
}

struct Planner<'a> {
    /// For Thumb code, and for any other.
    texts: [&'a Text<'a>; 2],
    references: &'a OnceCell<References>,
    cancellation: &'a Cancellation,
    wishes: &'a [Wish],
    hooks: Vec<(&'a Wish, Hook)>,
    first_number: u16,
    /// By their starts, each with its place among the numbers.
    functions: BTreeMap<u64, (usize, Result<Function, Obstacle>)>,
}

impl Module {
    /// In order, each with whether it is Thumb code.
    pub fn function_starts(&self) -> Vec<(u64, bool)> {
        Text::new(self, &|_, _| None).function_starts()
    }

    /// No two wishes may have the same start. None if the file has no code that can be patched.
    pub fn plan_patches(
        &self,
        wishes: &[Wish],
        hooks: &[(Wish, Hook)],
        first_number: u16,
    ) -> Option<Plan> {
        (self.arch() != Arch::X86_64).then_some(())?;
        let own = Text::new(self, &|_, _| None);
        let (thumb, references) = (own.in_thumb(), &OnceCell::new());
        let cancellation =
            &Cancellation::new(&[&own, &thumb][..if self.arch() == Arch::Arm { 2 } else { 1 }]);
        let hooks = hooks.iter().map(|(wish, hook)| (wish, *hook)).collect();
        let mut planner = Planner {
            texts: [&own, &thumb],
            references,
            cancellation,
            wishes,
            hooks,
            first_number,
            functions: BTreeMap::new(),
        };
        for (index, wish) in wishes.iter().enumerate() {
            let text = planner.text(wish.is_thumb);
            let is_proven = |function: &Function| {
                text.declares(wish.start)
                    || function.pops_its_frame()
                    || planner.references().confirm(text, wish.start)
            };
            let function = Function::new(text, wish.start, &wish.cold, cancellation)
                .and_then(|it| Some(it).filter(is_proven).ok_or(Obstacle::Unconfirmed));
            planner.functions.insert(wish.start, (index, function));
        }
        planner.follow_tail_calls();
        let mut land = None;
        // A function that finds no room changes the exits of those that jump to it.
        loop {
            let sites = planner.sites();
            match planner
                .find_islands(&sites, &mut land)
                .and_then(|it| planner.assemble(&sites, &it))
            {
                Ok(plan) => return plan,
                Err(failures) => planner.give_up(
                    &sites.iter().map(|(&at, it)| (at, it.function)).collect(),
                    failures,
                )?,
            }
        }
    }
}

type Sites<'a> = BTreeMap<u64, Site<'a>>;
/// Each is a site, and what is wrong there.
type Failures = Vec<(u64, Obstacle)>;

impl<'a> Planner<'a> {
    fn text(&self, is_thumb: bool) -> &'a Text<'a> {
        self.texts[usize::from(is_thumb)]
    }

    fn references(&self) -> &'a References {
        self.references.get_or_init(|| References::new(self.texts[0]))
    }

    fn number(&self, index: usize) -> u16 {
        self.first_number.saturating_add(index.try_into().unwrap_or(u16::MAX))
    }

    fn function(&self, start: u64) -> Option<&Function> {
        self.functions.get(&start)?.1.as_ref().ok()
    }

    fn follow_tail_calls(&mut self) {
        for _ in 0..MAX_TAIL_CALLS {
            let callers = self.functions.values().filter_map(|it| it.1.as_ref().ok());
            let targets =
                callers.flat_map(|it| it.tail_calls().map(|to| (to, it.mode == Mode::Thumb)));
            for (target, is_thumb) in Vec::from_iter(targets) {
                let (index, text) = (self.functions.len(), self.text(is_thumb));
                if let Entry::Vacant(entry) = self.functions.entry(target) {
                    entry.insert((index, Function::new(text, target, &[], self.cancellation)));
                }
            }
        }
    }

    /// A function, and those that its tail calls are followed to.
    fn family(&self, start: u64) -> Vec<(u64, &Function)> {
        let (mut family, mut next) =
            (Vec::from_iter(self.function(start).map(|it| (start, it))), 0);
        while let Some(&(_, member)) = family.get(next) {
            for target in member.tail_calls() {
                let is_new = family.iter().all(|it| it.0 != target);
                family.extend(self.function(target).filter(|_| is_new).map(|it| (target, it)));
            }
            next += 1;
        }
        family
    }

    fn sites(&self) -> Sites<'a> {
        let mut sites = Sites::new();
        for wish in self.wishes {
            for (start, function) in self.family(wish.start) {
                let (is_thumb, number) =
                    (function.mode == Mode::Thumb, self.number(self.functions[&start].0));
                let new = || Site { is_thumb, function: number, ..Site::default() };
                for (&at, &exit) in &function.exits {
                    let is_needed = match exit {
                        Exit::Loop => start == wish.start,
                        Exit::Jump(Some(target)) => self.function(target).is_none(),
                        _ => true,
                    };
                    if is_needed {
                        let site = sites.entry(at).or_insert_with(new);
                        (site.exit, site.loops_to) = (Some(exit), function.entry);
                        site.returns_float |= wish.returns_float;
                        site.is_for_all |= !wish.is_for_real_time;
                    }
                }
                if start == wish.start {
                    let site = sites.entry(function.entry).or_insert_with(new);
                    (site.entry, site.function) = (Some(wish), number);
                    site.is_for_all |= !wish.is_for_real_time;
                }
            }
        }
        for &(wish, hook) in &self.hooks {
            if let Ok(Function { entry, .. }) =
                Function::new(self.text(wish.is_thumb), wish.start, &[], self.cancellation)
            {
                let new =
                    Site { is_thumb: wish.is_thumb, function: NO_FUNCTION, ..Site::default() };
                sites.entry(entry).or_insert(new).hook = Some(hook);
            }
        }
        sites
    }

    fn find_islands(
        &self,
        sites: &Sites,
        land: &mut Option<Land<'a>>,
    ) -> Result<Islands, Failures> {
        let (text, taken) = (self.text(true), BTreeSet::from_iter(sites.keys().copied()));
        let mut attempt = |mut islands| {
            let mut failures = Vec::new();
            for (&at, _) in
                sites.iter().filter(|it| it.1.is_thumb && !holds_long_branch(text, *it.0))
            {
                if land
                    .get_or_insert_with(|| Land::new(text, self.references(), self.cancellation))
                    .serve(at, &taken, &mut islands)
                    .is_none()
                {
                    failures.push((at, Obstacle::NoRoom(ElfAddress(at))));
                }
            }
            if failures.is_empty() { Ok(islands) } else { Err(failures) }
        };
        let code = text.view(taken.first().copied().unwrap_or(0));
        attempt(Islands::default())
            .or_else(|_| attempt(Islands::thrifty(code.base + code.bytes.len() as u64)))
    }

    /// None if no function or hook is to blame, so that trying again would not help.
    fn give_up(&mut self, owners: &BTreeMap<u64, u16>, failures: Failures) -> Option<()> {
        let (failures, mut has_changed) = (BTreeMap::from_iter(failures), false);
        let first_number = self.first_number;
        for (index, function) in self.functions.values_mut() {
            let Ok(Function { entry, exits, .. }) = function else { continue };
            let is_own = |at: &&u64| {
                owners
                    .get(at)
                    .is_some_and(|&it| usize::from(it.wrapping_sub(first_number)) == *index)
            };
            let sites = exits.keys().chain(Some(&*entry).filter(is_own));
            if let Some(&obstacle) = { sites }.find_map(|at| failures.get(at)) {
                (*function, has_changed) = (Err(obstacle), true);
            }
        }
        let hooks = self.hooks.len();
        self.hooks.retain(|(wish, _)| failures.range(wish.start..wish.start + 8).next().is_none());
        (has_changed || self.hooks.len() < hooks).then_some(())
    }

    fn assemble(&self, sites: &Sites, islands: &Islands) -> Result<Option<Plan>, Failures> {
        let (mut out, mut changes, mut resumes) = (Assembler::new(), Vec::new(), <_>::default());
        let mut divert = |at: u64, stage, function, out: &Assembler| {
            let link = |form, at: u64, to: u64| Link { form, at: at as u32, to: to as u32 };
            let (stub, island) = (out.here().into(), islands.places.get(&at));
            changes.extend(island.map(|&(at, stage)| Change {
                stage,
                function: NO_FUNCTION,
                link: link(Form::Thumb, at, stub),
            }));
            let link = island
                .map_or(link(out.branch_form(), at, stub), |it| link(Form::ShortThumb, at, it.0));
            changes.push(Change { stage, function, link });
        };
        // Entries come first, since loops lead into their stubs.
        let (entries, exits): (Vec<_>, Vec<_>) = sites.iter().partition(|it| it.1.entry.is_some());
        for (&at, site) in entries.into_iter().chain(exits) {
            let text = self.text(site.is_thumb);
            out.mode = text.mode;
            divert(
                at,
                if site.entry.is_some() { Stage::Entry } else { Stage::Exit },
                site.function,
                &out,
            );
            let written = site.write(&mut out, (text, at), &mut resumes);
            written.ok_or_else(|| vec![(at, Obstacle::Unmovable(ElfAddress(at)))])?;
        }
        out.mode = Mode::Thumb;
        for (&start, &end) in &islands.evicted {
            divert(start, islands.stage_of_eviction(start), NO_FUNCTION, &out);
            stubs::write_run(&mut out, self.text(true), (start, end)).ok_or_else(Vec::new)?;
        }
        changes.sort_by_key(|change| change.stage);
        Ok(self.describe(sites, islands, out, changes))
    }

    fn describe(
        &self,
        sites: &Sites,
        islands: &Islands,
        out: Assembler,
        changes: Vec<Change>,
    ) -> Option<Plan> {
        let elf = &self.texts[0].module.elf;
        let code = elf.view(*sites.keys().next().unwrap_or(&elf.code.first()?.start));
        let segment = code.base..code.base + code.bytes.len() as u64;
        let used = self
            .functions
            .values()
            .filter_map(|it| it.1.as_ref().ok())
            .flat_map(|it| it.code.clone());
        let of_sites = sites.keys().map(|&at| at..at + 2);
        let ranges =
            used.chain(of_sites).chain(islands.evicted.iter().map(|(&start, &end)| start..end));
        let mut ranges = Vec::from_iter(
            ranges
                .filter(|it| segment.contains(&it.start))
                .map(|it| (it.start as u32, it.end.min(segment.end) as u32)),
        );
        ranges.sort_unstable();
        // Few reads, and none of a page that holds nothing of ours.
        ranges.dedup_by(|next, last| {
            let joins = next.0 <= last.1.saturating_add(256);
            last.1 = if joins { last.1.max(next.1) } else { last.1 };
            joins
        });
        sites.keys().chain(islands.evicted.keys()).all(|at| segment.contains(at)).then_some(())?;
        let end = islands.places.values().map(|island| island.0 + 4).fold(segment.end, u64::max);
        let bytes = |&(start, end): &(u32, u32)| {
            &code.bytes[(u64::from(start) - code.base) as usize..][..(end - start) as usize]
        };
        let file = patches::File {
            segment: (segment.start.try_into().ok()?, end.try_into().ok()?),
            offset_below: segment.start.wrapping_sub(elf.offset_of(segment.start)?) as u32,
            hash: ranges.iter().map(bytes).fold(0, patches::hash),
            checked: ranges,
            stubs: out.code.into(),
            links: out.links,
            changes,
            evicted: islands
                .evicted
                .iter()
                .map(|(&start, &end)| {
                    (start as u32 + 2, end as u32, islands.stage_of_eviction(start))
                })
                .collect(),
            has_exec_hook: sites.values().any(|site| site.hook == Some(Hook::Exec)),
            is_loader: sites.values().any(|site| site.hook == Some(Hook::Load)),
            ..patches::File::default()
        };
        let mut places = Vec::from_iter(
            islands.places.iter().map(|(&site, &(island, _))| (island as u32, site as u32)),
        );
        places.sort_unstable();
        Some(Plan {
            file,
            origins: Origins { stubs: out.origins, islands: places },
            functions: self.wishes.iter().map(|wish| self.outcome(wish.start)).collect(),
            numbers_used: self.functions.len(),
            needs: self.needs(sites),
        })
    }

    fn outcome(&self, start: u64) -> Result<Patched, Obstacle> {
        let own = self.functions[&start].1.as_ref().map_err(|obstacle| *obstacle)?;
        let family = Vec::from_iter(self.family(start).into_iter().map(|it| it.1));
        let exits = || family.iter().flat_map(|it| it.exits.values());
        let slots = family.iter().filter_map(|it| it.return_slots.clone());
        let mut code = Vec::from_iter(family.iter().flat_map(|it| it.code.clone()));
        // A thread at the entry's instruction may be in no call yet.
        code[0].start = own.entry + 1;
        Ok(Patched {
            code,
            return_slots: slots.reduce(|all, more| [all, more].concat()),
            may_jump_away: exits().any(
                |it| matches!(it, Exit::Jump(to) if to.and_then(|to| self.function(to)).is_none()),
            ),
            may_reenter: exits().any(|it| *it == Exit::Jump(Some(start))),
        })
    }

    fn needs(&self, sites: &Sites) -> Vec<(u16, u16)> {
        let mut needs = BTreeSet::new();
        for (index, wish) in self.wishes.iter().enumerate() {
            let exits = self.family(wish.start).into_iter().flat_map(|it| it.1.exits.keys());
            let owners = exits.filter_map(|at| Some(sites.get(at)?.function));
            needs.extend(owners.map(|owner| (self.number(index), owner)).filter(|it| it.0 != it.1));
        }
        needs.into_iter().collect()
    }
}
