//! `cargo xtask bench`: measurements that are too slow, or too noisy, to be tests.

mod board;
mod caches;
mod calls;
mod gate;
mod heap;
mod host;
mod instruments;
mod load;
mod night;
mod page;
pub mod programs;
mod ptrace;
mod repeat;
mod sched;
mod serial;
mod slowdown;
pub mod unwinding;

use crate::lab::Guest;
use crate::run::Run;
use anyhow::{Result, ensure};
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A name, what it measures, and the function that measures and prints it.
type Benchmark = (&'static str, &'static str, fn(&Bench) -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("unwinding", "analysis of ARM code against .debug_frame", unwinding::measure),
    ("programs", "whole stacks in programs that are hard to unwind", programs::measure),
    ("slowdown", "what sampling costs a job on the board, beside perf", slowdown::measure),
    ("load", "lost samples with 32 busy processes on two cores", load::measure),
    ("memory", "the agent's memory, and the wait for the summary", board::memory),
    ("host", "unwinding on the host, beside samply", host::measure),
    ("page", "the web page's size and speed", page::measure),
    ("night", "the readers, with up to 30 million samples, and beside perf", night::measure),
    ("night-capture", "the memory of record and collect, with as many", night::capturing),
    ("live", "the host's memory in top and trace", host::live_memory),
    ("gate", "the CI gate on a busy host", gate::run),
    ("caches", "the cache model, beside cachegrind and a plain run", caches::measure),
    ("serial", "a 115200-baud console on a Cortex-A9", serial::on_arm),
    ("serial-aarch64", "the same on aarch64", serial::on_aarch64),
    ("sched", "what --sched costs, beside perf sched record", sched::cost),
    ("stall", "how much longer a stall is under --sched", sched::stall),
    ("interrupts", "the board's cost of -e 'irq:*' --sched", sched::interrupts),
    ("flight", "the flight recorder over 115200 baud", sched::flight_recorder),
    ("ptrace", "what the ptrace sampler costs, beside perf events", ptrace::cost),
    ("ptrace-harm", "its EINTRs in a minute, and 100 kills of the agent", ptrace::harm),
    ("instruments", "what marks, tracks and a detached capture cost", instruments::cost),
    ("overnight", "a detached capture's memory and spool over 30 minutes", instruments::overnight),
    ("heap", "what --heap costs, beside heaptrack", heap::cost),
    ("heap-stress", "a minute of threads, forks and signals, with the agent killed", heap::stress),
    ("trace", "what tracing system calls costs, beside strace", sched::trace),
    ("calls", "what a timed call costs, beside a breakpoint of gdb's", calls::cost),
];

/// What a benchmark is given.
pub struct Bench {
    profile: &'static str,
    host: OnceCell<PathBuf>,
    folder: TempDir,
}

impl Bench {
    /// An empty folder, which is removed afterwards.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The `stackwire` command, built on first use. It runs in `folder`, with its cache there.
    pub fn stackwire(&self) -> Result<Command> {
        let host = match self.host.get() {
            Some(host) => host,
            None => {
                let built = crate::build_host(self.profile)?;
                self.host.get_or_init(|| built)
            }
        };
        let mut command = Command::new(host);
        command.current_dir(self.folder());
        command.env("XDG_CACHE_HOME", self.folder().join("cache"));
        Ok(command)
    }

    /// The release build that `STACKWIRE_PEER` names, to compare with. It shares the cache.
    pub fn peer(&self) -> Result<Option<Command>> {
        let Some(program) = std::env::var_os("STACKWIRE_PEER") else { return Ok(None) };
        let mut command = Command::new(std::path::absolute(program)?);
        command.current_dir(self.folder()).env("XDG_CACHE_HOME", self.folder().join("cache"));
        Ok(Some(command))
    }

    /// `record` on `guest`, by the peer if there is one, since it may not read a later format.
    pub fn record_for_both(&self, guest: &Guest) -> Result<Command> {
        let mut command = self.peer()?.map_or_else(|| self.stackwire(), Ok)?;
        command.env("STACKWIRE_SSH", guest.ssh_command()).args(["record", "root@board"]);
        Ok(command)
    }

    /// `info --json` of a recording in `folder`.
    pub fn info(&self, file: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.stackwire()?.args(["info", "--json", file]).read()?)?)
    }

    /// The command as on a user's first run: with an empty cache.
    pub fn first_run(&self) -> Result<Command> {
        let cache = self.folder().join("cache");
        if cache.exists() {
            std::fs::remove_dir_all(cache)?;
        }
        self.stackwire()
    }

    /// The same, with `guest` as the target `root@board`.
    pub fn stackwire_on(&self, guest: &Guest) -> Result<Command> {
        let mut command = self.first_run()?;
        command.env("STACKWIRE_SSH", guest.ssh_command());
        Ok(command)
    }

    /// The same, but the cache keeps what earlier runs have fetched.
    pub fn later_run_on(&self, guest: &Guest) -> Result<Command> {
        let mut command = self.stackwire()?;
        command.env("STACKWIRE_SSH", guest.ssh_command());
        Ok(command)
    }
}

/// Runs the benchmarks in `only`, or all of them, against a host built with `profile`.
pub fn run(only: &[String], profile: &'static str) -> Result<()> {
    let is_chosen =
        |(name, ..): &&Benchmark| only.is_empty() || only.iter().any(|only| only == name);
    let chosen: Vec<_> = BENCHMARKS.iter().filter(is_chosen).collect();
    let list = BENCHMARKS.iter().map(|(name, what, _)| format!("\n  {name:14} {what}"));
    let list: String = list.collect();
    ensure!(chosen.len() >= only.len(), "no such benchmark. These exist:{list}");
    for (name, what, measure) in chosen {
        println!("\n== {name}: {what}");
        let (host, folder) = (OnceCell::new(), TempDir::new()?);
        measure(&Bench { profile, host, folder })?;
    }
    Ok(())
}
