//! Getting a job ready on the board, and letting it go.

use std::ffi::OsString;
use std::io::{IsTerminal, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stackwire_profile::units;
use stackwire_protocol::message::{Answer, Ending, Job, Request, Source};

use crate::board::{Device, refusal};
use crate::link::unexpected;
use crate::terminal::{self, Progress};

const PUSH_BYTES: usize = 32 << 10;
const INPUT_BYTES: usize = 16 << 10;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Job")]
#[command(group = clap::ArgGroup::new("job").required(true).multiple(true))]
pub struct JobArgs {
    /// Running processes, by pid or by name, with the threads and children that they go on to start
    #[arg(short, long = "pid", value_name = "PID|NAME", value_delimiter = ',', group = "job")]
    pub processes: Vec<String>,
    /// Running threads
    #[arg(short, long = "tid", value_name = "TID", value_delimiter = ',', group = "job")]
    pub threads: Vec<u32>,
    /// The whole system
    #[arg(short, long = "all-cpus", conflicts_with_all = ["processes", "threads"], group = "job")]
    pub all: bool,
    /// Only these CPUs, as in 0,2-3. Without -p, -t or a command, everything that runs on them. In `stat`, as in perf, a command only sets the time
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = crate::board::parse_cpu_list, group = "job")]
    pub cpus: Option<std::vec::Vec<u32>>,
    /// End after this long, as in 10, 10s or 500ms
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    pub duration: Option<Duration>,
    /// Copy a file into a fresh folder on the board, where the command starts
    #[arg(long, value_name = "FILE", requires = "command")]
    pub push: Vec<PathBuf>,
    /// A command to run on the board, with its children and threads
    #[arg(last = true, group = "job")]
    pub command: Vec<OsString>,
}

impl JobArgs {
    pub fn is_whole_system(&self) -> bool {
        self.all || self.processes.is_empty() && self.threads.is_empty() && self.command.is_empty()
    }

    /// Finds what is wrong on this side, before the board is touched.
    pub fn check(&self) -> Result<()> {
        for (index, path) in self.push.iter().enumerate() {
            if !path
                .metadata()
                .with_context(|| format!("cannot push {}", path.display()))?
                .is_file()
            {
                bail!(
                    "cannot push {}: it is not a file. Give --push once for each file.",
                    path.display()
                );
            }
            if self.push[..index].iter().any(|other| other.file_name() == path.file_name()) {
                bail!(
                    "cannot push {}: another file of that name goes into the same folder",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// Pushes the files, and finds the processes that were named.
    pub fn prepare(&self, device: &Device) -> Result<Job> {
        for path in self.push.iter().filter(|_| !device.is_preloaded) {
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot push {}", path.display()))?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let progress = Progress::transfer(&format!("Pushing {name}"), bytes.len() as u64);
            for part in bytes.chunks(PUSH_BYTES).chain(bytes.is_empty().then_some(&[][..])) {
                if let Err(failure) = device
                    .agent
                    .call(Request::Push { name: name.to_string(), bytes: part.to_vec().into() })?
                {
                    bail!(
                        "cannot push {name}: {failure}\nIt goes beside the agent. Name a roomier place with --agent-dir."
                    );
                }
                progress.advance(part.len());
            }
        }
        let mut pids = Vec::new();
        for process in &self.processes {
            pids.extend(
                process
                    .parse()
                    .map_or_else(|_| processes_named(device, process), |pid| Ok(vec![pid]))?,
            );
        }
        pids.sort_unstable();
        pids.dedup();
        Ok(Job {
            whole_system: self.is_whole_system(),
            pids,
            tids: self.threads.clone(),
            cpus: self.cpus.clone().unwrap_or_else(|| device.basics.present_cpus.clone()),
            duration_ns: self.duration.map(|duration| duration.as_nanos() as u64),
        })
    }

    /// Starts the command, if there is one, held before its `exec`. `open` opens the events.
    pub fn launch<T>(&self, device: &Device, open: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(program) = self.command.first().map(|program| program.to_string_lossy()) else {
            return open();
        };
        let argv = self.command.iter().map(|word| word.as_bytes().to_vec().into()).collect();
        device
            .agent
            .number(Request::Spawn { argv })?
            .context("cannot start a process on the board")?;
        let opened = open()?;
        if let Err(failure) = device.agent.call(Request::Release)? {
            let is_pushed = self.push.iter().any(|path| {
                path.file_name().map(OsStrExt::as_bytes)
                    == program.strip_prefix("./").map(str::as_bytes)
            });
            let exists = is_pushed
                || program.contains('/')
                    && device.agent.read_part(Source::Path(program.to_string()), 0, 1)?.is_ok();
            let advice = device.agent.start_advice().map(|advice| format!("\n{advice}"));
            bail!(
                refusal::of_exec(&device.basics, &program, &failure, exists)
                    + &advice.unwrap_or_default()
            );
        }
        Ok(opened)
    }
}

fn processes_named(device: &Device, name: &str) -> Result<Vec<u32>> {
    match device.agent.call(Request::FindProcesses { name: name.into() })?? {
        Answer::Processes(pids) if pids.is_empty() => {
            bail!("no process on {} is called `{name}`", device.agent.name)
        }
        Answer::Processes(pids) => {
            let list: Vec<_> = pids.iter().map(u32::to_string).collect();
            terminal::say(format_args!("`{name}` is pid {}", list.join(", ")));
            Ok(pids)
        }
        other => Err(unexpected(&other)),
    }
}

/// What to tell the user if the command failed.
pub fn failure_of(ending: Ending) -> Option<String> {
    match ending {
        Ending::Exited(status @ 1..) => Some(format!("the command exited with status {status}")),
        Ending::Signalled(0) => Some("the command was killed by a real-time signal".into()),
        Ending::Signalled(signal) => Some(format!("the command was killed by signal {signal}")),
        Ending::OutputLost => Some("the command's output is lost".into()),
        _ => None,
    }
}

/// Passes on the command's output. A terminal gets its lines and tabs, but no other control codes.
pub fn show_output(bytes: &[u8], to_stderr: bool) -> std::io::Result<()> {
    fn show(mut stream: impl Write + IsTerminal, bytes: &[u8]) -> std::io::Result<()> {
        if !stream.is_terminal() {
            return stream.write_all(bytes).and_then(|()| stream.flush());
        }
        let mut tame = Vec::with_capacity(bytes.len());
        for (index, &byte) in bytes.iter().enumerate() {
            let is_c1_code = byte == 0xc2 && matches!(bytes.get(index + 1), Some(0x80..0xa0));
            match byte {
                b'\n' | b'\t' | b'\r' => tame.push(byte),
                _ if byte.is_ascii_control() || is_c1_code => tame.extend(byte.escape_ascii()),
                _ => tame.push(byte),
            }
        }
        terminal::without_progress(|| stream.write_all(&tame).and_then(|()| stream.flush()))
    }
    if to_stderr { show(std::io::stderr(), bytes) } else { show(std::io::stdout(), bytes) }
}

/// Our stdin, on its way to the command's.
pub struct Input {
    source: Option<Receiver<Vec<u8>>>,
    pending: Vec<u8>,
}

impl Input {
    /// Keys are not passed on, because reading a terminal would stop us if we run in the background.
    /// The command then waits for input, as it would if nothing were typed.
    pub fn new(job: &JobArgs) -> Self {
        let source = (!job.command.is_empty() && !std::io::stdin().is_terminal()).then(|| {
            let (sender, receiver) = sync_channel(4);
            std::thread::spawn(move || {
                let mut buffer = [0; INPUT_BYTES];
                while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer) {
                    if sender.send(buffer[..count].to_vec()).is_err() {
                        return;
                    }
                }
                let _ = sender.send(Vec::new());
            });
            receiver
        });
        Self { source, pending: Vec::new() }
    }

    /// Sends what is there and fits, and says whether more is waiting.
    pub fn forward(&mut self, device: &Device) -> Result<bool> {
        if self.pending.is_empty() {
            let Some(Ok(bytes)) = self.source.as_ref().map(Receiver::try_recv) else {
                return Ok(false);
            };
            self.pending = bytes;
        }
        match device.agent.number(Request::Input(self.pending.clone().into()))? {
            Ok(taken) => drop(self.pending.drain(..self.pending.len().min(taken as usize))),
            Err(_) => (self.source, self.pending) = (None, Vec::new()),
        }
        Ok(true)
    }
}
