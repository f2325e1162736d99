//! The agent's end of the heap library's sockets.
//!
//! The kernel says whose each connection is, and a message is only ever copied. So a program can
//! lie about its own heap, and about nothing else.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use rustc_hash::FxHashSet;
use stackwire_heap::message::{self, Greeting, Header};
use stackwire_protocol::extras;
use stackwire_protocol::message::Job;
use stackwire_stream::record::{Loss, MAX_BYTES, MAX_REGISTERS, Sample, SideBandKind, UserState};

use crate::capture::parse::{PROGRAM_COUNTER, STACK_POINTER};
use crate::capture::stream::{Dropped, Stream};
use crate::failure::Result;
use crate::{clock, procfs};

/// Each connection that waits can hold a few hundred kilobytes.
const BACKLOG: i32 = 4;
const MAX_PEERS: usize = 4096;
const MAX_LISTENERS: usize = 64;
/// More than a connection holds, so that only a program that keeps writing meets it.
const MESSAGES_AT_ONCE: usize = 1024;
const MAX_SHED: usize = 1 << 15;
const SHORTEST_INTERVAL: u64 = 10 * clock::MILLISECOND;
const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);
const ARM_REGISTERS: usize = 16;

pub struct Heap {
    plan: extras::Heap,
    listeners: Vec<OwnedFd>,
    /// Each with its process, oldest first.
    peers: Vec<(OwnedFd, u32)>,
    /// Blocks that the host has not heard of, so that their releases need no room on the link.
    shed: FxHashSet<(u32, u64)>,
    dropped_releases: Dropped,
    last_read: u64,
    buffer: Vec<u8>,
}

impl Heap {
    pub fn open(plan: extras::Heap, job: &Job, command: Option<u32>) -> Result<Box<Self>> {
        let (listeners, peers, shed, dropped_releases) = Default::default();
        let (last_read, buffer) = (clock::monotonic(), vec![0; MAX_BYTES + 1024]);
        let mut this = Self { plan, listeners, peers, shed, dropped_releases, last_read, buffer };
        let pids = job.pids.iter().chain(&job.tids).filter_map(|&id| procfs::process_of(id));
        for name in FxHashSet::from_iter(pids.chain(command.map(|_| std::process::id()))) {
            this.listen_for(name)?;
        }
        Ok(this.into())
    }

    pub fn listen_for(&mut self, name: u32) -> Result<()> {
        let listener = socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None)?;
        let address = UnixAddr::new_abstract(format!("{}{name:08x}", message::SOCKET).as_bytes())?;
        socket::bind(listener.as_raw_fd(), &address)?;
        socket::listen(&listener, Backlog::new(BACKLOG)?)?;
        if self.listeners.len() == MAX_LISTENERS {
            self.listeners.remove(0);
        }
        self.listeners.push(listener);
        Ok(())
    }

    pub fn listeners(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().map(AsFd::as_fd)
    }

    /// Gives how many there were.
    fn accept(&mut self, stream: &Stream) -> usize {
        let accept = |listener| socket::accept4(listener, FLAGS).ok();
        let waiting = self.listeners().flat_map(|it| (0..=BACKLOG).map_while(move |_| accept(it)));
        let waiting = Vec::from_iter(waiting);
        let count = waiting.len();
        let greeting: Greeting = [message::VERSION, self.plan.interval, self.plan.stack_size];
        for peer in waiting {
            let Ok(ids) = socket::getsockopt(&peer, socket::sockopt::PeerCredentials) else {
                continue;
            };
            let pid = ids.pid() as u32;
            // A fork may be so new that we have not read of it.
            let parent = || Some(procfs::number(&procfs::status(pid, b"PPid:")?, 10)? as u32);
            let is_of_job = |pid| stream.feeds.members.has(pid);
            if self.peers.len() < MAX_PEERS && (is_of_job(pid) || parent().is_none_or(is_of_job)) {
                let greeting = greeting.map(u32::to_ne_bytes);
                let _ =
                    socket::send(peer.as_raw_fd(), greeting.as_flattened(), MsgFlags::MSG_NOSIGNAL);
                self.peers.push((peer, pid));
            }
        }
        count
    }

    pub fn read(&mut self, stream: &mut Stream, clock_offset: u64, is_last: bool) {
        let (accepted, now) = (self.accept(stream), clock::monotonic());
        if accepted == 0 && now < self.last_read + SHORTEST_INTERVAL && !is_last {
            return;
        }
        let before = std::mem::replace(&mut self.last_read, now);
        // A program may have given up on us, and have exited before it could say what that cost.
        if accepted > BACKLOG as usize && now - before > message::PATIENCE_S * clock::SECOND {
            self.dropped_releases.add(now.wrapping_add(clock_offset));
        }
        let (mut buffer, mut peers) =
            (std::mem::take(&mut self.buffer), std::mem::take(&mut self.peers));
        peers.retain(|(peer, pid)| {
            for _ in 0..MESSAGES_AT_ONCE {
                match nix::unistd::read(peer, &mut buffer) {
                    Ok(len @ 1..) => {
                        _ = self.take(&buffer[..len], *pid, stream, (now, clock_offset))
                    }
                    // It was closed with our greeting unread. What it had sent still follows.
                    Err(Errno::ECONNRESET) => {}
                    ended => return ended == Err(Errno::EAGAIN),
                }
            }
            true
        });
        (self.buffer, self.peers) = (buffer, peers);
        if is_last || stream.pressure() < 4 {
            std::mem::take(&mut self.dropped_releases).report(Loss::Releases, stream);
        }
    }

    fn take(
        &mut self,
        bytes: &[u8],
        pid: u32,
        stream: &mut Stream,
        (now, offset): (u64, u64),
    ) -> Option<()> {
        let (header, rest) = Header::read(bytes)?;
        let Header { address, size, .. } = header;
        let time =
            if header.time <= now { header.time } else { header.time.min(clock::monotonic()) };
        let time = time.wrapping_add(offset);
        for (what, count) in
            [(Loss::Allocations, header.lost_samples), (Loss::Releases, header.lost_releases)]
        {
            if count > 0 {
                stream.side_band(time, SideBandKind::Lost { since: time, cpu: None, what, count });
            }
        }
        if header.kind != message::RELEASE {
            let before = stream.feeds.samples;
            self.sample(&header, rest, (pid, time), stream)?;
            let is_shed = stream.feeds.samples == before && stream.pressure() > 0;
            if is_shed && header.kind == message::ALLOCATION && self.shed.len() < MAX_SHED {
                self.shed.insert((pid, address));
            } else {
                self.shed.remove(&(pid, address));
            }
        } else if size == 0 && self.shed.remove(&(pid, address)) {
        } else if stream.pressure() >= 4 {
            self.dropped_releases.add(time);
        } else {
            stream.side_band(time, SideBandKind::Release { pid, address, len: size });
        }
        Some(())
    }

    fn sample(
        &self,
        header: &Header,
        rest: &[u8],
        (pid, time): (u32, u64),
        stream: &mut Stream,
    ) -> Option<()> {
        let count =
            usize::try_from(header.registers).ok().filter(|&count| count <= MAX_REGISTERS)?;
        let (words, stack) = rest.split_at_checked(8 * count)?;
        let (mut registers, mut known) = ([0; MAX_REGISTERS], header.known);
        let words = words.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        registers.iter_mut().zip(words).for_each(|(register, word)| *register = word);
        let wide = count != ARM_REGISTERS;
        if !wide {
            // A 64-bit kernel has these two in places of its own.
            (registers[STACK_POINTER], registers[PROGRAM_COUNTER]) = (registers[13], registers[15]);
            known |= 1 << STACK_POINTER | 1 << PROGRAM_COUNTER;
        }
        let (sp, size) = (registers[STACK_POINTER], self.plan.stack_size as usize);
        let stack = &stack[..stack.len().min(size) & !7];
        sp.checked_add(MAX_BYTES as u64)?;
        let registers = &registers[..=PROGRAM_COUNTER];
        let full = stack.len() == size;
        let user = UserState { wide, registers, known, sp, stack, full, lean: false };
        let payload = [header.address, header.size, header.kind].map(u64::to_le_bytes);
        stream.sample(&mut Sample {
            time,
            pid,
            tid: header.tid as u32,
            event: self.plan.event,
            payload: payload.as_flattened(),
            user: Some(user),
            ..Sample::default()
        });
        Some(())
    }
}
