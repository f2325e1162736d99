//! Opening an event on everything that a job covers.

use std::fs::File;
use std::io::Read;

use nix::errno::Errno;
use stackwire_protocol::attr::{Attr, flag};
use stackwire_protocol::message::{Job, Step};

use crate::failure::{Error, Result};
use crate::{procfs, sys};

/// What one event is opened on.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    System,
    /// The held command, from its `exec` on, unless the plan has the event disabled.
    Command(u32),
    /// A thread, and the threads and processes that it goes on to start.
    Family(u32),
    Thread(u32),
}

impl Subject {
    /// The event starts disabled. None if the thread has exited meanwhile.
    pub fn open(self, attr: &Attr, cpu: i32, leader: i32) -> Result<Option<File>> {
        let (pid, flags) = match self {
            Self::System => (-1, 0),
            Self::Command(pid) if attr.flags & flag::DISABLED != 0 => (pid as i32, flag::INHERIT),
            Self::Command(pid) => (pid as i32, flag::INHERIT | flag::ENABLE_ON_EXEC),
            Self::Family(tid) => (tid as i32, flag::INHERIT),
            Self::Thread(tid) => (tid as i32, 0),
        };
        let attr = Attr { flags: attr.flags | flags | flag::DISABLED, ..*attr };
        match (sys::open_in_group(&attr, pid, cpu, leader), self) {
            (Ok(event), _) => Ok(Some(event)),
            // An exiting thread is refused in several ways, depending on how far it has got.
            (Err(errno), Self::Family(tid) | Self::Thread(tid))
                if errno == Errno::ESRCH || !procfs::is_alive(tid) =>
            {
                Ok(None)
            }
            (Err(errno), _) => Err(errno.into()),
        }
    }
}

/// The job's subjects as they are now. With processes named, a command only sets the time.
pub fn subjects(job: &Job, command: Option<u32>) -> Vec<Subject> {
    let threads = job.pids.iter().flat_map(|&pid| procfs::threads(pid));
    match command {
        _ if job.whole_system => vec![Subject::System],
        Some(pid) if job.pids.is_empty() && job.tids.is_empty() => vec![Subject::Command(pid)],
        _ => threads
            .map(Subject::Family)
            .chain(job.tids.iter().copied().map(Subject::Thread))
            .collect(),
    }
}

/// The job, with all threads of each process that it has a thread of.
pub fn whole_processes(job: &Job) -> Job {
    let processes = job.pids.iter().chain(&job.tids).filter_map(|&id| procfs::process_of(id));
    Job { whole_system: job.whole_system, pids: processes.collect(), ..Job::default() }
}

pub fn check_exist(job: &Job) -> Result<()> {
    match job
        .pids
        .iter()
        .chain(&job.tids)
        .find(|&&id| !job.may_lack_some && !procfs::has_living_thread(id))
    {
        Some(&id) => Err(Error::from(Errno::ESRCH).during(Step::Attach(id))),
        None => Ok(()),
    }
}

/// An event's count, followed by what its `read_format` asks for.
pub fn read<const N: usize>(mut event: &File) -> Result<[u64; N]> {
    let mut values = [[0; 8]; N];
    event.read_exact(values.as_flattened_mut())?;
    Ok(values.map(u64::from_ne_bytes))
}
