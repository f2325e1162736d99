//! Parts that look the same in the JSON of every command. docs/json.md describes them.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use stackwire_profile::{End, Origin, Profile};

use crate::query::selection::{Cost, Owner};
use crate::query::tally::Costs;
use crate::query::tree::{self, Kind};

/// An address. It is a string, because a parser may round a number above 2⁵³.
#[derive(Clone, Copy)]
pub struct Hex(pub u64);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

#[derive(Serialize)]
pub struct Frame<'a> {
    function: Option<&'a str>,
    module: &'a str,
    address: Hex,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: bool,
    kernel: bool,
    via: &'static str,
}

impl<'a> From<stackwire_profile::Frame<'a>> for Frame<'a> {
    fn from(frame: stackwire_profile::Frame<'a>) -> Self {
        Self {
            function: frame.symbol.function.as_deref(),
            module: &frame.module.path,
            address: Hex(frame.location.address),
            file: frame.symbol.file.as_deref(),
            line: frame.symbol.line,
            inlined: frame.inlined,
            kernel: frame.module.kernel,
            via: frame.location.via.name(),
        }
    }
}

#[derive(Serialize)]
pub struct Stack<'a> {
    /// Leaf first.
    frames: Vec<Frame<'a>>,
    end: &'static str,
}

impl<'a> Stack<'a> {
    pub fn new(frames: impl IntoIterator<Item = stackwire_profile::Frame<'a>>, end: End) -> Self {
        Self { frames: frames.into_iter().map(Frame::from).collect(), end: end.name() }
    }
}

/// What is not known is null. An interrupt has no ids.
#[derive(Default, Serialize)]
pub struct Thread<'a> {
    pub comm: Option<Cow<'a, str>>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
}

impl<'a> Thread<'a> {
    pub fn new(comm: Option<&'a str>, ids: Option<(u32, u32)>) -> Self {
        let (pid, tid) = ids.unzip();
        Self { comm: comm.map(Cow::from), pid, tid }
    }

    pub fn of_owner(profile: &'a Profile, owner: Owner) -> Self {
        Self::new(Some(owner.name(profile)), owner.ids(profile))
    }
}

impl<'a> From<&'a stackwire_profile::Thread> for Thread<'a> {
    fn from(thread: &'a stackwire_profile::Thread) -> Self {
        Self::new(Some(&thread.comm), Some((thread.pid, thread.tid)))
    }
}

#[derive(Serialize)]
pub struct Function<'a> {
    function: &'a str,
    module: Option<&'a str>,
    kernel: bool,
}

impl<'a> From<&'a tree::Function> for Function<'a> {
    fn from(tree::Function { name, module, kind }: &'a tree::Function) -> Self {
        let module = Some(module.as_str()).filter(|module| !module.is_empty());
        Self { function: name, module, kernel: *kind == Kind::Kernel }
    }
}

/// A cost, and its part of the whole.
#[derive(Serialize)]
pub struct Share {
    samples: u64,
    weight: u64,
    percent: f64,
}

impl Share {
    pub fn new(cost: Cost, whole: Cost) -> Self {
        Self { samples: cost.samples, weight: cost.weight, percent: cost.percent_of(whole) }
    }
}

#[derive(Serialize)]
pub struct Shares {
    #[serde(rename = "self")]
    own: Share,
    total: Share,
}

impl Shares {
    pub fn new(costs: Costs, whole: Cost) -> Self {
        Self { own: Share::new(costs.own, whole), total: Share::new(costs.total, whole) }
    }
}

/// A moment, since the start of the recording and by the board's clock.
#[derive(Serialize)]
pub struct Time {
    pub offset_ns: u64,
    time_ns: Option<i64>,
}

impl Time {
    pub fn at(profile: &Profile, offset_ns: u64) -> Self {
        Self { offset_ns, time_ns: profile.clock.unix_ns(offset_ns) }
    }
}

/// How a thread spent some time.
#[derive(Serialize)]
pub struct StateTimes {
    pub running_ns: u64,
    runnable_ns: u64,
    blocked_ns: u64,
}

impl From<[u64; 3]> for StateTimes {
    fn from([running_ns, runnable_ns, blocked_ns]: [u64; 3]) -> Self {
        Self { running_ns, runnable_ns, blocked_ns }
    }
}

/// One of the flight recorder's.
#[derive(Serialize)]
pub struct Trigger<'a> {
    #[serde(flatten)]
    pub time: Time,
    pub text: &'a str,
}

impl<'a> Trigger<'a> {
    pub fn all(profile: &'a Profile) -> Vec<Self> {
        let marks = profile.instants_of(Origin::TRIGGER);
        marks.map(|it| Self { time: Time::at(profile, it.offset_ns), text: &it.text }).collect()
    }
}
