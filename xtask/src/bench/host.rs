//! How fast the host unwinds, beside samply, and how that scales.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Bench, repeat};
use crate::lab::{Guest, Spec};
use crate::run::{self, Run};
use crate::{cache, packages};

const SAMPLY: &str = "samply@0.13.1";
pub const JOB: &str = "sqlite3 :memory: '.read /w/load.sql' >/dev/null";
const PERF_SAMPLES: usize = 40_000;

pub struct Cost {
    cpu_seconds: f64,
    pub seconds: f64,
    pub mebibytes: f64,
}

pub fn measure(bench: &Bench) -> Result<()> {
    packages::install(&["time"])?;
    let arm = recording(bench, &Guest::reuse_or_boot(&Spec::a9())?, "arm.rec")?;
    let guest = Guest::reuse_or_boot(&Spec::aarch64())?;
    let aarch64 = recording(bench, &guest, "aarch64.rec")?;
    beside_samply(bench, guest)?;

    let resolve = |recording: &Path, samples| -> Result<Cost> {
        repeat::recording(recording, samples, &bench.folder().join("long.rec"), false)?;
        let cost = best_first_read(bench, bench.stackwire()?.args(["info", "long.rec"]))?;
        let info = bench.info("long.rec")?;
        println!(
            "{}: {} samples, {} whole",
            recording.file_name().unwrap_or_default().display(),
            info["samples"],
            info["complete_stacks"]
        );
        show("  resolved", samples as f64, &cost);
        if let Some(mut older) = bench.peer()? {
            let theirs = best_first_read(bench, older.args(["info", "long.rec"]))?;
            show("  by the older build", samples as f64, &theirs);
            println!("  {:.2} times its speed (target: 3)", theirs.seconds / cost.seconds);
        }
        Ok(cost)
    };
    let small = resolve(&aarch64, 100_000)?;
    let narrow = resolve(&arm, 1_000_000)?;
    let large = resolve(&aarch64, 1_000_000)?;
    println!(
        "32-bit code without tables: {:.2} of our aarch64 speed (target: 0.5)",
        large.cpu_seconds / narrow.cpu_seconds
    );
    println!(
        "Ten times the samples: {:.1} times the CPU time (target: 11), {:.0} MiB (target: 500)",
        large.cpu_seconds / small.cpu_seconds,
        large.mebibytes
    );
    Ok(())
}

fn recording(bench: &Bench, guest: &Guest, name: &str) -> Result<PathBuf> {
    // The cache must keep the binaries of both recordings.
    let mut record = bench.record_for_both(guest)?;
    record.args(["-ecpu-clock", "--duration=8", "-o", name, "--", "sh", "-c", JOB]).read()?;
    Ok(bench.folder().join(name))
}

/// Both import the same `perf.data`. We also name every frame and write a recording; samply does not name.
fn beside_samply(bench: &Bench, guest: Guest) -> Result<()> {
    let (folder, sysroot) = (bench.folder(), guest.sysroot()?);
    guest.sh(&format!("perf record -q -N -e cpu-clock -F 199 --call-graph dwarf,32768 -o /tmp/perf.data -- timeout 6 {JOB}; gzip -1 /tmp/perf.data"))?;
    guest.pull("/tmp/perf.data.gz", &folder.join("short.data.gz"))?;
    guest.sh("rm /tmp/perf.data.gz")?;
    drop(guest);
    Command::new("gunzip").arg(folder.join("short.data.gz")).run()?;
    let samples =
        repeat::perf_data(&folder.join("short.data"), PERF_SAMPLES, &folder.join("perf.data"))?
            as f64;
    // samply looks for binaries beside the file.
    let binaries = "usr/bin/sqlite3 usr/lib/*/libsqlite3.so.0.* lib/*/libc.so.6 lib/*/libm.so.6 lib/*/ld-linux-aarch64.so.1";
    Command::new("sh")
        .args(["-c", &format!("cp {binaries} \"$0\"")])
        .arg(folder)
        .current_dir(&sysroot)
        .run()?;

    let install =
        |root: &Path| run::cargo().args(["install", "--locked", SAMPLY, "--root"]).arg(root).run();
    let mut samply = Command::new(cache().folder(SAMPLY, install)?.join("bin/samply"));
    samply.current_dir(folder).args(["import", "perf.data", "--save-only", "-o", "profile.json"]);
    let theirs = best_of(5, bench, &samply)?;
    let ours = best_of(5, bench, bench.stackwire()?.args(["import", "--sysroot"]).arg(&sysroot))?;
    show("samply import", samples, &theirs);
    show("stackwire import", samples, &ours);
    let info = bench.info("stackwire.rec")?;
    println!(
        "{} of {} stacks whole, at {:.2} times samply's speed (target: 4), and {:.2} times by CPU time (target: 2)",
        info["complete_stacks"],
        info["user_stacks"],
        theirs.seconds / ours.seconds,
        theirs.cpu_seconds / ours.cpu_seconds
    );
    Ok(fs::remove_file(folder.join("perf.data"))?)
}

fn show(what: &str, samples: f64, cost: &Cost) {
    let rate = samples / cost.seconds;
    println!(
        "{what}: {rate:.0} samples a second ({:.2} s of CPU, {:.2} s elapsed, {:.0} MiB)",
        cost.cpu_seconds, cost.seconds, cost.mebibytes
    );
}

/// With the index that an earlier run has left, nothing would be unwound.
fn best_first_read(bench: &Bench, command: &Command) -> Result<Cost> {
    let indexes = bench.folder().join("cache/stackwire/indexes");
    let run = |_| {
        indexes.exists().then(|| fs::remove_dir_all(&indexes)).transpose()?;
        best_of(1, bench, command)
    };
    quickest((0..3).map(run))
}

fn quickest(costs: impl Iterator<Item = Result<Cost>>) -> Result<Cost> {
    let costs = costs.collect::<Result<Vec<_>>>()?;
    costs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).context("there is a run")
}

pub fn best_of(runs: usize, bench: &Bench, command: &Command) -> Result<Cost> {
    let report = bench.folder().join("time");
    let mut timed = Command::new("/usr/bin/time");
    timed
        .args(["-f", "%U %S %M", "-o"])
        .arg(&report)
        .arg(command.get_program())
        .args(command.get_args());
    timed
        .current_dir(bench.folder())
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut run = || -> Result<Cost> {
        let began = std::time::Instant::now();
        timed.read()?;
        let seconds = began.elapsed().as_secs_f64();
        let figures: Vec<f64> = fs::read_to_string(&report)?
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        let [user, system, kibibytes] =
            figures.try_into().ok().context("`time` prints three figures")?;
        Ok(Cost { cpu_seconds: user + system, seconds, mebibytes: kibibytes / 1024.0 })
    };
    quickest((0..runs).map(|_| run()))
}

/// `top` and `trace` are left running for days, so ten times the samples must cost no more memory.
pub fn live_memory(bench: &Bench) -> Result<()> {
    packages::install(&["time"])?;
    let guest = Guest::reuse_or_boot(&Spec::a9())?;
    // New processes, new stacks and system calls keep coming.
    let job = format!("while :; do ls -lR /usr/lib >/dev/null; {JOB}; done");
    for command in [&["top", "-ecpu-clock"][..], &["trace"], &["trace", "-g"]] {
        let peak = |seconds: u32| -> Result<f64> {
            let mut live = bench.stackwire_on(&guest)?;
            live.args(command).args(["root@board", "--duration", &seconds.to_string()]);
            let job = if command[0] == "top" {
                &job
            } else {
                "while :; do ls -lR /usr/lib; done >/dev/null"
            };
            Ok(best_of(1, bench, live.args(["--", "sh", "-c", job]))?.mebibytes)
        };
        let (short, long) = (peak(15)?, peak(150)?);
        println!(
            "{}: {short:.1} MiB in 15 s, {long:.1} MiB in 150 s, which is {:.2} times (target: 1.2)",
            command.join(" "),
            long / short
        );
    }
    Ok(())
}
