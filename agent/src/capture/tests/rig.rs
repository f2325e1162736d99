//! Runs a capture from a script, and puts what came out into words.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;

use stackwire_protocol::message::{Job, Notice, Plan, ToHost};
use stackwire_protocol::wire::Inbox;
use stackwire_stream::codec::{Chunk, Decoder};
use stackwire_stream::kind::Kind;
use stackwire_stream::record::{Loss, Mapping, Record, Sample, SideBand, SideBandKind};

use crate::capture::pipeline::Pipeline;
use crate::capture::sink::Sink;
use crate::capture::source::{Origin, Phase, Setup, Source, Wake};
use crate::capture::stream::Stream;
use crate::clock::MILLISECOND as MS;
use crate::sinks::link::{Link, Wire};

pub const QUEUE: usize = 1 << 20;
pub const COMMAND: u32 = 7;

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(MS) };
    pub static BACKLOG: Cell<usize> = const { Cell::new(0) };
    pub static MEMORY: Cell<u64> = const { Cell::new(u64::MAX) };
    pub static IS_SILENT: Cell<bool> = const { Cell::new(false) };
    static SENT: RefCell<Vec<(u64, Vec<u8>)>> = const { RefCell::new(Vec::new()) };
}

struct MadeUpWire;

impl Wire for MadeUpWire {
    fn now(&self) -> u64 {
        NOW.get()
    }

    fn push(&self, message: Vec<u8>) {
        SENT.with_borrow_mut(|sent| sent.push((NOW.get() / MS, message)));
    }

    fn backlog(&self) -> usize {
        BACKLOG.get()
    }

    fn set_silent(&self, is_silent: bool) {
        IS_SILENT.set(is_silent);
    }
}

type Step = Box<dyn FnOnce(&mut Stream) + Send>;

/// Each step is one pass of the loop. The capture ends at the time of the last.
#[derive(Default)]
pub struct Script {
    steps: VecDeque<(u64, Step)>,
    /// Otherwise all errands are done before each pass.
    pub leaves_errands_behind: bool,
}

impl Script {
    pub fn at(mut self, time: u64, step: impl FnOnce(&mut Stream) + Send + 'static) -> Self {
        self.steps.push_back((time, Box::new(step)));
        self
    }

    pub fn idle(self, time: u64) -> Self {
        self.at(time, |_| {})
    }

    pub fn sample(self, time: u64) -> Self {
        self.at(time, move |stream| sample(stream, time))
    }

    pub fn record(self, time: u64, kind: SideBandKind) -> Self {
        self.at(time, move |stream| stream.side_band(time * MS, kind))
    }
}

impl Source for Script {
    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        if phase == Phase::Start {
            // From here on, the errands' thread sleeps until it is told of work.
            stream.files.add(0, Box::new(|_| {}));
            assert!(stream.catch_up());
        } else if phase == Phase::Read && !stream.is_over {
            self.steps.pop_front().unwrap().1(stream);
        }
    }

    fn wait(&mut self, _: &File, stream: &mut Stream) -> Option<Wake> {
        assert!(self.leaves_errands_behind || stream.files.wait(u64::MAX));
        let next = self.steps.front().filter(|_| !stream.is_over);
        Some(next.map_or(Wake::Stop, |&(time, _)| {
            NOW.set(time * MS);
            Wake::Work
        }))
    }
}

/// It starts at time 1, and flushes in its first pass and then every 100.
pub fn setup(change: impl FnOnce(&mut Plan)) -> Setup {
    NOW.set(MS);
    let mut plan = Plan { queue_bytes: QUEUE as u32, flush_ms: 100, ..Plan::default() };
    change(&mut plan);
    Setup::new(Job::default(), plan, Some(COMMAND))
}

pub fn link(setup: &Setup) -> Box<dyn Sink> {
    Box::new(Link::new(&setup.plan, MadeUpWire))
}

pub fn run(setup: &Setup, sources: Vec<Box<dyn Source>>, sink: Box<dyn Sink>) {
    let sources = sources.into_iter().map(Some).collect();
    let stream = Stream::new(&setup.plan, sources, sink, || NOW.get()).ok().unwrap();
    let (stop, _running) = crate::disk::pipe().ok().unwrap();
    Pipeline::start(setup, stream, || Some(MEMORY.get())).run(&stop, &|| {});
}

/// All records that the link has sent.
pub fn over_link(setup: &Setup, script: Script) -> String {
    run(setup, vec![Box::new(script)], link(setup));
    Vec::from_iter(sent().into_iter().map(|(_, words)| words)).join(", ")
}

/// The times at which the link has sent anything, each with what it was.
pub fn sent() -> Vec<(u64, String)> {
    let (mut decoder, mut all) = (Decoder::default(), Vec::<(u64, String)>::new());
    for (time, message) in SENT.take() {
        let mut inbox = Inbox::default();
        inbox.add(&message);
        let words = match inbox.take().unwrap().unwrap().0 {
            ToHost::Notice(Notice::Chunk(chunk)) => decode(&mut decoder, &chunk),
            ToHost::Notice(Notice::HoldEnded { after_ns, is_full }) => {
                format!("hold ended after {}, full: {is_full}", after_ns / MS)
            }
            other => panic!("{other:?}"),
        };
        match all.last_mut().filter(|last| last.0 == time) {
            Some(last) => last.1 += &format!(", {words}"),
            None => all.push((time, words)),
        }
    }
    all
}

pub fn assert_sent(expected: &[(u64, &str)]) {
    let sent = sent();
    assert_eq!(Vec::from_iter(sent.iter().map(|(time, words)| (*time, &**words))), expected);
}

pub fn decode(decoder: &mut Decoder, chunk: &Chunk) -> String {
    let mut words = Vec::new();
    decoder.decode(chunk, |record| words.push(describe(record))).unwrap();
    words.join(", ")
}

fn describe(record: Record) -> String {
    use SideBandKind::*;
    let SideBand { time, kind } = match record {
        Record::Sample(sample) => return format!("s{}", sample.time / MS),
        Record::SideBand(side_band) => side_band,
    };
    let time = time / MS;
    let name = |kind: Kind| Kind::ALL[usize::from(kind.0)].0;
    match kind {
        Lost { since, what: Loss::Notes(kind), count, .. } => {
            format!("lost {count} {} {}-{time}", name(kind), since / MS)
        }
        Lost { since, what, count, .. } => format!("lost {count} {what:?} {}-{time}", since / MS),
        Note { kind, .. } => format!("{} {time}", name(kind)),
        Map(Mapping { pid, .. }) => format!("Map({pid}) {time}"),
        Comm { tid, .. } => format!("Comm({tid}) {time}"),
        other => {
            let text = format!("{other:?}");
            format!("{} {time}", text.split([' ', '(']).next().unwrap())
        }
    }
}

pub fn sample(stream: &mut Stream, time: u64) {
    sample_with(stream, Sample { time: time * MS, ..Sample::default() });
}

pub fn sample_with(stream: &mut Stream, sample: Sample) {
    stream.sample(&mut Sample { pid: COMMAND, tid: COMMAND, ..sample }, Origin::Sampler);
}

/// It takes a little over `bytes` to encode.
pub fn large_sample(stream: &mut Stream, time: u64, bytes: usize) {
    let mix = |at: usize| {
        ((at as u64 + (time << 20)).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
    };
    let payload = Vec::from_iter((0..bytes).map(mix));
    sample_with(stream, Sample { time: time * MS, payload: &payload, ..Sample::default() });
}

pub fn comm(pid: u32) -> SideBandKind {
    SideBandKind::Comm { pid, tid: pid, name: b"job".to_vec().into(), exec: false }
}

pub fn exit(pid: u32) -> SideBandKind {
    SideBandKind::Exit { pid, tid: pid }
}

/// Its file's id is its address.
pub fn map(pid: u32, start: u32, path: &str) -> SideBandKind {
    let (file, path) = (Some(start), path.as_bytes().to_vec().into());
    SideBandKind::Map(Mapping { pid, start: start.into(), len: 1, offset: 0, path, file })
}

pub fn note(kind: Kind) -> SideBandKind {
    kind.note(COMMAND, b"text".into())
}
