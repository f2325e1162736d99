//! Explores functions, callees first, so that it knows which calls return.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::map::{Cell, Map};
use super::shape::{Role, Shapes};
use super::state::State;
use super::step::is_prologue;
use super::trace::{Trace, Trust};
use super::value::Value;
use crate::bytes::View;
use crate::decode::{Instruction, Mode};
use crate::{Arch, lazy_binder};

const PROBE_DEPTH: u32 = 3;
/// Compilers move a few instructions ahead of the prologue.
const PROLOGUE_REACH: usize = 6;

/// What a trace met. Code addresses that say `callee` or `resume`, and those of functions, carry
/// the Thumb bit.
pub(super) enum Finding {
    /// A jump to the return address.
    Returns,
    /// A jump to somewhere unknown.
    MayReturn,
    Function(u32),
    Call {
        callee: Option<u32>,
        resume: u32,
        state: Box<State>,
    },
    TailCall(u32),
    /// A branch with an empty frame: a tail call, if a function turns out to start in between.
    FramelessBranch {
        from: u32,
        to: u32,
    },
    ComputedJump {
        address: u32,
        shape: u32,
        mode: Mode,
    },
    /// The shape here if the conditional instructions just before have run.
    Alternative {
        address: u32,
        shape: u32,
    },
}

/// A function that is being explored.
struct Job {
    start: u32,
    returns: bool,
    /// Calls that wait for their callee, by the address after them. Taking the lowest first means
    /// that a literal pool is known from its loads before a call can fall into it.
    calls: BTreeMap<u32, (Option<u32>, Box<State>)>,
    tail_calls: Vec<u32>,
}

pub(super) struct Explorer<'a> {
    pub arch: Arch,
    pub code: View<'a>,
    /// The name of the function that a GOT slot holds.
    pub import: &'a dyn Fn(u32) -> Option<&'a str>,
    pub map: Map,
    pub shapes: Shapes,
    /// Instructions left to decode, so that no input takes long.
    pub budget: u64,
    pub computed_jumps: BTreeMap<u32, (u32, Mode)>,
    pub frameless_branches: Vec<(u32, u32)>,
    pub alternatives: FxHashMap<u32, u32>,
    /// Whether each explored function returns. One still being explored is assumed to.
    returns: FxHashMap<u32, bool>,
    unexplored: Vec<u32>,
}

impl<'a> Explorer<'a> {
    pub fn new(
        arch: Arch,
        code: View<'a>,
        map: Map,
        import: &'a dyn Fn(u32) -> Option<&'a str>,
    ) -> Self {
        Self {
            arch,
            code,
            import,
            budget: 8 * map.span().len() as u64 + 10_000,
            map,
            shapes: Shapes::default(),
            computed_jumps: BTreeMap::new(),
            frameless_branches: Vec::new(),
            alternatives: FxHashMap::default(),
            returns: FxHashMap::default(),
            unexplored: Vec::new(),
        }
    }

    pub fn mode_at(&self, target: u32) -> Mode {
        if self.arch == Arch::Arm { Mode::Arm.at(target) } else { Mode::Aarch64 }
    }

    pub fn could_start_function(&self, target: u32) -> bool {
        match self.map.get(target) {
            _ if !(target & !1).is_multiple_of(self.mode_at(target).alignment()) => false,
            Cell::Unexplored | Cell::Described => true,
            Cell::Code { shape, mode, .. } => {
                mode == self.mode_at(target) && self.shapes[shape].is_empty(self.arch)
            }
            Cell::Outside | Cell::Data | Cell::Rest => false,
        }
    }

    pub fn add_function(&mut self, start: u32) {
        if !self.map.is_start(start) && self.could_start_function(start) {
            self.map.add_start(start);
            self.unexplored.push(start);
        }
    }

    /// An entry point that returns, or saves its return address, is an ordinary function.
    pub fn explore_entry(&mut self, entry: u32) {
        let mut state = State::at_entry(self.arch);
        state.set_role(Role::Origin);
        if let Some(findings) = self.trace(entry & !1, entry, state, Trust::Likely) {
            self.map.add_start(entry);
            self.finish(entry, findings);
        }
    }

    pub fn explore_known_functions(&mut self) {
        while let Some(start) = self.unexplored.pop() {
            if let Some(findings) = self.enter(start) {
                self.finish(start, findings);
            }
        }
    }

    /// Traces from `at`, in the function that starts at `start`.
    pub fn trace(
        &mut self,
        start: u32,
        at: u32,
        state: State,
        trust: Trust,
    ) -> Option<Vec<Finding>> {
        let findings = self.attempt(start, at, state, trust);
        let findings = findings
            .filter(|it| trust != Trust::Guess || self.tail_calls_make_sense(it, PROBE_DEPTH));
        if findings.is_none() {
            self.map.roll_back(0);
        }
        self.map.commit();
        findings
    }

    fn attempt(&mut self, start: u32, at: u32, state: State, trust: Trust) -> Option<Vec<Finding>> {
        let bounds = start & !1..self.map.between_starts(start & !1).end;
        let trace =
            Trace { explorer: self, trust, bounds, queue: Vec::new(), findings: Vec::new() };
        trace.follow(at, state)
    }

    /// Whether the functions that a guess jumps to look like functions, as far as `depth` jumps on.
    /// Data can read as a branch, but seldom as a branch to code.
    fn tail_calls_make_sense(&mut self, findings: &[Finding], depth: u32) -> bool {
        findings.iter().all(|finding| {
            let Finding::TailCall(callee) = *finding else {
                return true;
            };
            if self.map.is_start(callee)
                || self.map.get(callee) != Cell::Unexplored
                || self.has_prologue(callee)
            {
                return true;
            }
            let checkpoint = self.map.checkpoint();
            let findings = self.attempt(callee, callee, self.entry_state(callee), Trust::Guess);
            let makes_sense = findings.is_some_and(|findings| match depth {
                0 => findings.len() > 1,
                _ => self.tail_calls_make_sense(&findings, depth - 1),
            });
            self.map.roll_back(checkpoint);
            makes_sense
        })
    }

    /// Whether a function at `start` would reach a return before any call.
    pub fn returns_at_once(&mut self, start: u32) -> bool {
        let findings = self.attempt(start, start, self.entry_state(start), Trust::Guess);
        self.map.roll_back(0);
        findings.is_some_and(|findings| findings.iter().any(|it| matches!(it, Finding::Returns)))
    }

    /// Whether a straight line of instructions leads from `start` to a push of the return address.
    pub fn has_prologue(&self, start: u32) -> bool {
        let (mode, mut address) = (self.mode_at(start), start & !1);
        let line = std::iter::from_fn(|| {
            let instruction = mode.decode(self.code, address).filter(Instruction::is_plain)?;
            address = address.checked_add(instruction.size)?;
            Some(instruction.op)
        });
        line.take(PROLOGUE_REACH)
            .take_while(|&op| !mode.writes_pc(op))
            .any(|op| is_prologue(self.arch, op))
    }

    pub fn entry_state(&self, start: u32) -> State {
        let mut state = State::at_entry(self.arch);
        if let Some(pushed) =
            lazy_binder::pushed_on_entry(self.mode_at(start), self.code, start.into())
        {
            state.set(self.arch.sp(), Value::Stack(-pushed));
            state.save(self.arch.lr(), -(self.arch.word_size() as i32));
            state.set(self.arch.lr(), Value::Unknown);
        }
        state
    }

    /// The first trace of a function that has not been explored.
    fn enter(&mut self, start: u32) -> Option<Vec<Finding>> {
        if self.map.get(start) != Cell::Unexplored {
            return None;
        }
        self.trace(start, start, self.entry_state(start), Trust::Certain)
    }

    /// Explores the rest of a function, and whatever it calls. A stack of jobs stands in for
    /// recursion, since a binary decides how deep its calls go.
    pub fn finish(&mut self, start: u32, findings: Vec<Finding>) {
        let mut jobs = vec![self.begin(start, findings)];
        while let Some(job) = jobs.last_mut() {
            let next_call = job.calls.first_key_value().map(|(_, (callee, _))| *callee);
            let callee = next_call.unwrap_or(job.tail_calls.last().copied());
            if let Some(callee) = callee.filter(|&callee| self.map.is_start(callee))
                && let Some(findings) = self.enter(callee)
                && self.map.get(callee) != Cell::Unexplored
            {
                jobs.push(self.begin(callee, findings));
                continue;
            }
            let returns = callee.and_then(|callee| self.returns.get(&callee)) != Some(&false);
            if let Some((resume, (_, state))) = job.calls.pop_first() {
                if returns
                    && let Some(findings) = self.trace(job.start, resume, *state, Trust::Likely)
                {
                    self.absorb(job, findings);
                }
            } else if job.tail_calls.pop().is_some() {
                job.returns |= returns;
            } else {
                *self.returns.entry(job.start).or_default() |= job.returns;
                jobs.pop();
            }
        }
    }

    fn begin(&mut self, start: u32, findings: Vec<Finding>) -> Job {
        let mut job = Job { start, returns: false, calls: BTreeMap::new(), tail_calls: Vec::new() };
        self.absorb(&mut job, findings);
        job
    }

    fn absorb(&mut self, job: &mut Job, findings: Vec<Finding>) {
        for finding in findings {
            match finding {
                Finding::Returns | Finding::MayReturn => job.returns = true,
                Finding::Function(start) => self.add_function(start),
                Finding::Call { callee, resume, state } => {
                    job.calls.insert(resume, (callee, state));
                }
                Finding::TailCall(start) => {
                    self.add_function(start);
                    job.tail_calls.push(start);
                }
                Finding::FramelessBranch { from, to } => self.frameless_branches.push((from, to)),
                Finding::ComputedJump { address, shape, mode } => {
                    self.computed_jumps.insert(address, (shape, mode));
                }
                Finding::Alternative { address, shape } => {
                    self.alternatives.insert(address, shape);
                }
            }
        }
    }
}
