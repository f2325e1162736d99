//! Allocations and releases, as the heap library writes them into its rings.

mod copies;
pub mod footprint;
mod pages;
mod ring;
mod rings;
mod threads;

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashSet;
use stackwire_heap::message::Header;
use stackwire_heap::step;
use stackwire_protocol::extras;
use stackwire_stream::record::{
    Loss, MAX_BYTES, MAX_REGISTERS, Sample, SideBand, SideBandKind, UserState,
};

use super::courier::{self, Courier};
use crate::capture::members::Members;
use crate::capture::source::{Bells, Opened, Origin, Phase, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::extras::launch;
use crate::extras::wanted::wanted;
use crate::failure::lock;
use crate::ring::parse::{PROGRAM_COUNTER, STACK_POINTER};
use crate::{clock, procfs};
use copies::Copies;
use ring::News;
use rings::{Request, Rings};
use threads::Threads;

const MAX_SHED: usize = 1 << 15;
const ARM_REGISTERS: usize = 16;

struct Heap {
    plan: extras::Heap,
    courier: Courier<News>,
    members: Members,
    requests: Arc<Mutex<Vec<Request>>>,
    threads: Threads,
    /// Blocks that the host has not heard of, so that their releases need no room on the link.
    shed: FxHashSet<(u32, u64)>,
    /// Of the records from sandboxes, which have none of their own.
    last_time: u64,
}

/// What follows a record's header.
struct Body<'a> {
    registers: &'a [u8],
    stack: &'a [u8],
    /// The rest of the stack was in a record that is lost.
    is_cut: bool,
}

impl<'a> Body<'a> {
    fn of(header: &Header, rest: &'a [u8], copies: &'a mut Copies) -> Option<Self> {
        let count = usize::try_from(header.registers).ok().filter(|&it| it <= MAX_REGISTERS)?;
        let (registers, stack) = rest.split_at_checked(8 * count)?;
        let fresh = &stack[..stack.len().min(header.stack_len as usize)];
        let whole = copies.complete(header, fresh);
        Some(Self { registers, stack: whole.unwrap_or(fresh), is_cut: whole.is_none() })
    }
}

pub fn open(setup: &mut Setup) -> Opened {
    let Some(plan) = wanted().heap else { return Ok(None) };
    let (mut rings, job) = (Rings::new(plan), &setup.job);
    launch::heap_ring().into_iter().try_for_each(|path| rings.add_commands(path))?;
    let mut pids = job.pids.iter().chain(&job.tids).filter_map(|&id| procfs::process_of(id));
    pids.try_for_each(|pid| match rings.add_process(pid) {
        Err(_) if !procfs::has_living_thread(pid) => Ok(()),
        added => added,
    })?;
    let (requests, courier) = (rings.requests.clone(), Courier::start(rings)?);
    let members = Members::new(setup, &wanted().follow);
    let (threads, shed, last_time) = Default::default();
    opened(Heap { plan, courier, members, requests, threads, shed, last_time })
}

impl Source for Heap {
    fn listen<'a>(&'a self, bells: &mut Bells<'a>) {
        self.courier.listen(bells);
    }

    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        match phase {
            Phase::Gather => self.courier.gather(stream),
            Phase::Read => self.write(stream),
            _ => {}
        }
    }

    fn see_side_band(&mut self, side_band: &SideBand, _: &mut Stream) {
        // After an `exec`, a service's library has a new ring, and is idle again.
        let restarted = match side_band.kind {
            SideBandKind::Comm { pid, exec: true, .. } if launch::heap_ring().is_none() => {
                Some(pid)
            }
            _ => None,
        };
        let newcomer = self.members.follow(&side_band.kind).or(restarted);
        if let Some(pid) = newcomer.filter(|&pid| self.members.has(pid)) {
            lock(&self.requests).push(Request::Attach { pid, since: clock::monotonic(), due: 0 });
        }
        self.threads.follow(side_band, &self.members);
    }
}

impl Heap {
    fn write(&mut self, stream: &mut Stream) {
        let now = clock::monotonic();
        let time = now.wrapping_add(stream.clock_offset);
        for news in std::mem::take(&mut self.courier.gathered) {
            match news {
                News::Lost(what, count) => stream.lost(time, time, what, count),
                News::Note(time, note) => {
                    stream.side_band(time.wrapping_add(stream.clock_offset), note)
                }
                News::Records(batch, len, copies) => {
                    let (mut bytes, mut copies) = (&batch[..len], lock(&copies));
                    while let Some((header, rest)) = Header::read(bytes) {
                        self.take(&header, Body::of(&header, rest, &mut copies), stream, now);
                        let len = size_of::<Header>().max(header.len as usize);
                        bytes = bytes.get(len..).unwrap_or_default();
                    }
                    ring::recycle(batch);
                }
            }
        }
        // What is gathered next may have been written just before this.
        self.last_time = self.last_time.max(time.saturating_sub(courier::INTERVAL));
    }

    fn take(
        &mut self,
        header: &Header,
        body: Option<Body>,
        stream: &mut Stream,
        now: u64,
    ) -> Option<()> {
        let Header { kind, address, size, .. } = *header;
        let Some((pid, tid)) = self.threads.find(header.tid) else {
            let now = now.wrapping_add(stream.clock_offset);
            return step::is_sample(kind).then(|| stream.lost(now, now, Loss::Allocations, 1));
        };
        let time = match header.time {
            0 => self.threads.fit((pid, tid), self.last_time),
            time => time.min(now).wrapping_add(stream.clock_offset),
        };
        if header.time == 0 {
            self.last_time = self.last_time.max(time);
        }
        let is_inherited = kind == step::INHERITED;
        let mut is_watched = is_inherited;
        if step::is_sample(kind) {
            let is_written = self.sample(header, body?, (pid, tid, time), stream)?;
            let is_shed = !is_written && stream.pressure() > 0;
            if is_shed && kind == step::ALLOCATION && self.shed.len() < MAX_SHED {
                self.shed.insert((pid, address));
            } else {
                self.shed.remove(&(pid, address));
            }
            is_watched = is_written && step::is_watched(kind, size);
        } else if kind == step::RELEASE {
            if size != 0 || !self.shed.remove(&(pid, address)) {
                stream.side_band(time, SideBandKind::release(pid, address, size));
            }
        } else if !is_inherited {
            stream.side_band(time, SideBandKind::heap_step((pid, tid), kind, address, size));
        }
        if is_watched {
            lock(&self.requests).push(Request::Watch { pid, address, size, is_inherited });
        }
        Some(())
    }

    /// Says whether it has been written.
    fn sample(
        &self,
        header: &Header,
        Body { registers: words, stack, is_cut }: Body,
        (pid, tid, time): (u32, u32, u64),
        stream: &mut Stream,
    ) -> Option<bool> {
        let (mut registers, mut known) = ([0; MAX_REGISTERS], header.known);
        let words = words.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        registers.iter_mut().zip(words).for_each(|(register, word)| *register = word);
        let wide = header.registers as usize != ARM_REGISTERS;
        if !wide {
            // A 64-bit kernel has these two in places of its own.
            (registers[STACK_POINTER], registers[PROGRAM_COUNTER]) = (registers[13], registers[15]);
            known |= 1 << STACK_POINTER | 1 << PROGRAM_COUNTER;
        }
        let (sp, size) = (registers[STACK_POINTER], self.plan.stack_size as usize);
        let stack = &stack[..stack.len().min(size) & !7];
        sp.checked_add(MAX_BYTES as u64)?;
        let registers = &registers[..=PROGRAM_COUNTER];
        let full = is_cut || stack.len() == size;
        let user = UserState { wide, registers, known, sp, stack, full, lean: false };
        let payload = [header.address, header.size, header.kind.into()].map(u64::to_le_bytes);
        let mut sample = Sample {
            time,
            pid,
            tid,
            event: self.plan.event,
            payload: payload.as_flattened(),
            user: Some(user),
            ..Sample::default()
        };
        Some(stream.sample(&mut sample, Origin::Other))
    }
}
