//! Reading the files, counters and registers behind tracks, on threads that the drain never waits for.

mod counters;
mod processes;
mod registers;
mod sensors;
mod text;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, poll};
use stackwire_protocol::tracks::Tracks;
use stackwire_stream::readings::{self, Reading};
use stackwire_stream::record::SideBandKind;

use crate::failure::{Error, Result, lock};
use crate::{clock, command, sys};
use counters::Counter;
use processes::Processes;
use registers::Mapped;
use sensors::Sensors;
use text::Source;

const STACK_BYTES: usize = 64 << 10;
/// Neither a job's start nor its end waits longer for a sensor.
const LONGEST_WAIT: u64 = 100 * clock::MILLISECOND;

/// Each with its time on the monotonic clock.
type Records = Vec<(u64, SideBandKind)>;

#[derive(Default)]
struct Shared {
    records: Mutex<Records>,
    processes: Mutex<Processes>,
}

pub struct Tracker {
    shared: Arc<Shared>,
    /// Closing the file tells the thread to take a last reading.
    running: Option<(File, sys::Thread)>,
}

impl Tracker {
    /// Returns after the first reading, so that the job starts after that.
    pub fn start(plan: Tracks, pids: Vec<u32>) -> Result<Self> {
        let processes = Processes(pids).into();
        let shared = Arc::new(Shared { processes, ..Shared::default() });
        let mut reader = Reader::new(plan, shared.clone());
        let first = reader.read();
        let (stop, running) = command::pipe()?;
        let thread = sys::Thread::spawn(STACK_BYTES, move || reader.run(first, &stop))?;
        Ok(Self { shared, running: Some((running, thread)) })
    }

    pub fn follow(&self, side_band: &SideBandKind) {
        lock(&self.shared.processes).follow(side_band);
    }

    pub fn take(&self) -> Records {
        std::mem::take(&mut lock(&self.shared.records))
    }

    pub fn finish(&mut self) {
        if let Some((running, thread)) = self.running.take() {
            drop(running);
            thread.join();
        }
    }
}

struct Reader {
    plan: Tracks,
    shared: Arc<Shared>,
    counters: Vec<Counter>,
    registers: Vec<Result<Mapped>>,
    tables: Vec<Source>,
    sensors: Sensors,
    places: processes::Places,
    last: Vec<Reading>,
    number: u32,
}

impl Reader {
    fn new(mut plan: Tracks, shared: Arc<Shared>) -> Self {
        Self {
            shared,
            counters: plan.counters.iter().map(|&(attr, cpu)| Counter::new(attr, cpu)).collect(),
            registers: plan.registers.iter().map(Mapped::new).collect(),
            tables: plan.tables.iter().map(|table| Source::new(table.path.clone())).collect(),
            sensors: Sensors::new(std::mem::take(&mut plan.sensors), plan.interval_ns),
            places: <_>::default(),
            last: Vec::new(),
            number: 0,
            plan,
        }
    }

    fn run(mut self, first: u64, stop: &File) {
        let interval = self.plan.interval_ns;
        let mut next = first + interval;
        loop {
            let mut stop = [PollFd::new(stop.as_fd(), PollFlags::POLLIN)];
            let is_over = poll(&mut stop, clock::ms_until(next)) == Ok(1);
            let time = self.read();
            if is_over {
                return;
            }
            next = (next + interval).max(time + interval / 2);
        }
    }

    /// Gives the time of the reading.
    fn read(&mut self) -> u64 {
        let (time, mut slots) = (clock::monotonic(), Vec::with_capacity(self.last.len()));
        self.counters.iter_mut().for_each(|counter| slots.extend(counter.read()));
        for register in &self.registers {
            slots.push(register.as_ref().map_or_else(failed, |it| Reading::Number(it.read())));
        }
        let mut buffer = Vec::new();
        for (source, table) in self.tables.iter_mut().zip(&self.plan.tables) {
            source.read_table(&table.lines, &mut buffer, &mut slots);
        }
        if !self.plan.process_words.is_empty() {
            self.places.seat(&lock(&self.shared.processes));
            self.places.read(&self.plan.process_words, &mut buffer, &mut slots);
        }
        self.sensors.read(time, LONGEST_WAIT.min(self.plan.interval_ns / 4 * 3), &mut slots);
        let is_whole = self.number.is_multiple_of(self.plan.whole_every);
        let changes = readings::encode(if is_whole { &[] } else { &self.last }, &slots).into();
        let number = self.number << 1 | u32::from(is_whole);
        lock(&self.shared.records).push((time, SideBandKind::Readings { number, changes }));
        (self.last, self.number) = (slots, self.number + 1);
        time
    }
}

fn failed(error: &Error) -> Reading {
    Reading::Failed(error.0.errno as u8)
}
