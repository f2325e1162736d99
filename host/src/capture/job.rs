//! Getting a job ready on the board, and letting it go.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use stackwire_profile::names::file_name;
use stackwire_profile::units;
use stackwire_protocol::extras::{Extra, Extras, Launch};
use stackwire_protocol::message::{Answer, Ending, Job, Request, Source};

use crate::board::{Device, processes, refusal, users};
use crate::link::unexpected;
use crate::terminal::{self, Progress};

const PUSH_BYTES: usize = 32 << 10;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Job")]
#[command(group = clap::ArgGroup::new("job").required(true).multiple(true))]
pub struct JobArgs {
    /// Running processes, by pid or by name, with the threads and children that they go on to start
    #[arg(short, long = "pid", value_name = "PID|NAME", value_delimiter = ',', group = "job")]
    pub processes: Vec<String>,
    /// Running threads, by tid or by name
    #[arg(short, long = "tid", value_name = "TID|NAME", value_delimiter = ',', group = "job")]
    pub threads: Vec<String>,
    /// With -p NAME: wait for it, and take each new process of that name
    #[arg(long, requires = "processes", conflicts_with_all = ["threads", "uid"])]
    pub follow: bool,
    /// The running processes of this user
    #[arg(short, long, value_name = "USER", group = "job")]
    pub uid: Option<String>,
    /// The whole system
    #[arg(short, long = "all-cpus", conflicts_with_all = ["processes", "threads", "uid"], group = "job")]
    pub all: bool,
    /// Only these CPUs, as in 0,2-3. Without -p, -t or a command, everything that runs on them. In `stat`, as in perf, a command only sets the time
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = crate::board::parse_cpu_list, group = "job")]
    pub cpus: Option<std::vec::Vec<u32>>,
    /// End after this long, as in 10, 10s or 500ms
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    pub duration: Option<Duration>,
    /// Begin this much later, as in 2s. A bare number is milliseconds, as in perf
    #[arg(short = 'D', long = "delay", id = "start_delay", value_name = "TIME", value_parser = parse_milliseconds)]
    pub delay: Option<Duration>,
    /// Set a variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable, requires = "command")]
    pub env: Vec<String>,
    /// Start the command in this folder on the board
    #[arg(long, value_name = "DIR", requires = "command", conflicts_with = "push")]
    pub cwd: Option<String>,
    /// Run the command as this user of the board. It takes root
    #[arg(long, value_name = "NAME", requires = "command")]
    pub user: Option<String>,
    /// Copy a file into a fresh folder on the board, where the command starts
    #[arg(long, value_name = "FILE", requires = "command")]
    pub push: Vec<PathBuf>,
    /// A command to run on the board, with its children and threads
    #[arg(trailing_var_arg = true, group = "job")]
    pub command: Vec<OsString>,
    /// Its pids were found a moment ago, so it is no error if some have exited.
    #[arg(skip)]
    pub may_lack_some: bool,
}

pub fn parse_milliseconds(text: &str) -> Result<Duration, String> {
    units::parse_duration(&if text.parse::<f64>().is_ok() {
        format!("{text}ms")
    } else {
        text.into()
    })
}

fn parse_variable(text: &str) -> Result<String, &'static str> {
    text.find('=').filter(|&at| at > 0).map(|_| text.into()).ok_or("expected NAME=VALUE")
}

impl JobArgs {
    pub fn is_whole_system(&self) -> bool {
        self.all || self.follow || !self.names_tasks() && self.command.is_empty()
    }

    /// Then a command only sets the time.
    pub fn names_tasks(&self) -> bool {
        !(self.processes.is_empty() && self.threads.is_empty() && self.uid.is_none())
    }

    pub fn needs_extras(&self) -> bool {
        self.follow
            || self.delay.is_some()
            || !self.env.is_empty()
            || self.cwd.is_some()
            || self.user.is_some()
    }

    /// Adds the job's own part to what the larger agent is told.
    pub fn extend(&self, device: &Device, extras: &mut Extras) -> Result<()> {
        let bytes = |text: &String| text.as_bytes().to_vec().into();
        let (user, of_login) =
            self.user.as_deref().map(|it| users::find(device, it)).transpose()?.unzip();
        let user = user.filter(|user| user.uid != device.agent.system.uid);
        ensure!(
            user.is_none() || device.basics.is_root,
            "--user takes root. Add --sudo, or log in as root."
        );
        if let Some(folder) = &self.cwd {
            device
                .agent
                .list(folder)?
                .with_context(|| format!("cannot start in {folder} on the board"))?;
        }
        let env = of_login
            .iter()
            .flatten()
            .chain(&self.env)
            .map(bytes)
            .chain(extras.launch.env.drain(..))
            .collect();
        extras.launch = Launch { env, cwd: self.cwd.as_ref().map(bytes), user };
        extras.delay_ns = self.delay.unwrap_or_default().as_nanos() as u64;
        extras.follow = self
            .processes
            .iter()
            .filter(|_| self.follow)
            .map(|it| bytes(&file_name(it).into()))
            .collect();
        Ok(())
    }

    /// The full path of the command's program on the board, if it is there.
    pub fn program(&self, device: &Device) -> Result<Option<String>> {
        let Some(program) = self.command.first() else { return Ok(None) };
        let cwd = self.cwd.as_ref().map(|folder| folder.as_bytes().to_vec().into());
        Ok(device
            .agent
            .path(Extra::Locate { program: program.as_bytes().to_vec().into(), cwd })?
            .ok())
    }

    /// What to say if the processes that it names have ended before their time.
    pub fn early_end(&self, ending: Ending, elapsed_ns: u64) -> Option<String> {
        let planned =
            self.duration.map(|it| format!(" of {}", units::duration(it.as_nanos() as u64)));
        let name =
            self.processes.iter().find(|it| it.parse::<u32>().is_err()).map_or("NAME", |it| it);
        (ending == Ending::ProcessesGone).then(|| {
            format!(
                "the job's processes have exited, so this ends after {}{}.\n\
                 `stackwire record -p {name} --follow` goes on with each new one of that name.",
                units::duration(elapsed_ns),
                planned.unwrap_or_default()
            )
        })
    }

    /// Finds what is wrong on this side, before the board is touched.
    pub fn check(&self) -> Result<()> {
        let pid = self.processes.iter().find(|it| self.follow && it.parse::<u32>().is_ok());
        ensure!(
            pid.is_none(),
            "--follow takes names, and a new process has a new pid. Give -p NAME."
        );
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
        for path in &self.push {
            stackwire_resolve::symbols::code::cache_pushed(path);
        }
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
        if let Some(name) = &self.uid {
            pids = users::processes_of(device, users::find(device, name)?.0.uid)?;
            ensure!(!pids.is_empty(), "`{name}` has no process on {}", device.agent.name);
        }
        for process in self.processes.iter().filter(|_| !self.follow) {
            pids.extend(
                process
                    .parse()
                    .map_or_else(|_| processes_named(device, process), |pid| Ok(vec![pid]))?,
            );
        }
        pids.sort_unstable();
        pids.dedup();
        let is_attached = !pids.is_empty() || !self.threads.is_empty();
        Ok(Job {
            signals: if is_attached && !self.may_lack_some {
                processes::signals(device)?
            } else {
                None
            },
            may_lack_some: self.may_lack_some
                || self.threads.is_empty()
                    && self.processes.iter().all(|it| it.parse::<u32>().is_err()),
            whole_system: self.is_whole_system(),
            pids,
            tids: processes::threads(device, &self.threads)?,
            cpus: self.cpus.clone().unwrap_or_else(|| device.basics.present_cpus.clone()),
            duration_ns: self
                .duration
                .map(|it| (it + self.delay.unwrap_or_default()).as_nanos() as u64),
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

pub fn processes_named(device: &Device, name: &str) -> Result<Vec<u32>> {
    match device.agent.call(Request::FindProcesses { name: name.into() })?? {
        Answer::Processes(pids) if pids.is_empty() => {
            bail!(
                "no process on {} is called `{name}`. `record` waits for one with --follow.",
                device.agent.name
            )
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
        Ending::Died { pid, signal } => {
            let who =
                if pid == 0 { "a process of the job".into() } else { format!("process {pid}") };
            let what = if signal == 0 { "a signal".into() } else { format!("signal {signal}") };
            Some(format!("{who} was killed by {what}"))
        }
        Ending::Signalled(signal) => Some(format!("the command was killed by signal {signal}")),
        Ending::OutputLost => Some("the command's output is lost".into()),
        _ => None,
    }
}
