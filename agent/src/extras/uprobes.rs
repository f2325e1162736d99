//! Uprobes on 32-bit ARM, which the kernel cannot take out safely by itself.
//!
//! It reads a breakpoint again after its trap, and sends SIGILL if it has gone meanwhile. A
//! breakpoint stays while any event needs it. So a [keeper](super::keeper) holds events of its own,
//! and closes them [under a tracer](crate::sources::ptrace::shield) that drops such a signal.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use stackwire_protocol::attr::{Attr, flag};
use stackwire_protocol::extras::Uprobes;
use stackwire_protocol::message::{Job, Plan};

use super::keeper::Awaited;
use crate::events::{self, Subject};
use crate::failure::Result;
use crate::sources::ptrace::shield;
use crate::text::decimal;
use crate::{disk, procfs, sys};

/// Without its condition.
const BREAKPOINT: u32 = 0x07f0_01f9;

/// It must come before any other event of the probes is opened. Dropping it takes the breakpoints out.
pub fn hold(probes: &Uprobes, job: &Job, plan: &Plan, command: Option<u32>) -> Result<Awaited> {
    let attrs = probes.events.iter().filter_map(|&event| plan.events.get(usize::from(event)));
    let attrs = Vec::from_iter(attrs.map(|it| Attr {
        flags: flag::DISABLED,
        sample_type: 0,
        period: 0,
        ..it.attr
    }));
    // Closing a probe's last event is slow. With these, that comes after the tracer has left.
    let mut held = Vec::new();
    for attr in &attrs {
        held.extend(Subject::Thread(std::process::id()).open(attr, -1, sys::NO_GROUP)?);
    }
    let mut arguments = decimal(held.iter().map(File::as_raw_fd).max().unwrap_or(0) as u32);
    for subject in events::subjects(&events::whole_processes(job), command) {
        let cpu = if subject == Subject::System { job.cpus[0] as i32 } else { -1 };
        for attr in &attrs {
            held.extend(subject.open(attr, cpu, sys::NO_GROUP)?);
        }
    }
    for (path, offset) in &probes.entries {
        let inode = decimal(fs::metadata(path)?.ino() as u32);
        arguments += &[" ", &inode, " ", &crate::text::digits(*offset, 10)].concat();
    }
    Awaited::start(b"unprobe", arguments.as_bytes(), &held)
}

/// In the keeper. Its arguments are the last descriptor to keep, and each entry's inode and offset.
pub fn take_out(arguments: &[u8]) -> Result<()> {
    let numbers = arguments.split(|&byte| byte == b' ').filter_map(|it| procfs::number(it, 10));
    let numbers = Vec::from_iter(numbers);
    let Some((&last_kept, entries)) = numbers.split_first() else { return Ok(()) };
    let mut events = procfs::numbers_in("/proc/self/fd");
    let is_event = |fd: &u32| {
        fs::read_link(crate::procfs::descriptor(std::process::id(), *fd))
            .is_ok_and(|it| it.as_os_str() == "anon_inode:[perf_event]")
    };
    events.retain(|fd| u64::from(*fd) > last_kept && is_event(fd));
    let entries = entries.as_chunks().0.to_vec();
    shield::cover(
        move |pid| has_breakpoint(pid, &entries),
        move || events.into_iter().for_each(|fd| _ = nix::unistd::close(fd as i32)),
    )
}

fn has_breakpoint(pid: u32, entries: &[[u64; 2]]) -> bool {
    let mut addresses = Vec::new();
    procfs::executable_areas(pid, &mut |area| {
        for &[inode, offset] in entries {
            let is_of_file = area.file_id.is_some_and(|it| it.inode as u32 == inode as u32);
            let inside = offset.checked_sub(area.offset).filter(|&at| is_of_file && at < area.len);
            addresses.extend(inside.map(|inside| area.start + inside));
        }
    });
    let is_breakpoint = |&address: &u64| {
        let mut word = [0; 4];
        let tid = procfs::threads(pid).pop().unwrap_or(pid);
        disk::open(procfs::path(tid, "mem"))
            .is_ok_and(|memory| memory.read_exact_at(&mut word, address).is_ok())
            && u32::from_le_bytes(word) & 0x0fff_ffff == BREAKPOINT
    };
    addresses.iter().any(is_breakpoint)
}
