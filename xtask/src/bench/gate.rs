//! Whether the CI gate is exact while the host is busy, and how long one run takes.

use super::Bench;
use crate::lab::{Arch, Workload};
use crate::run::Run;
use anyhow::{Result, ensure};
use serde_json::Value;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

const RUNS: usize = 10;

pub fn run(bench: &Bench) -> Result<()> {
    record(bench, "", "base.rec")?;
    let start = Instant::now();
    record(bench, "", "base.rec")?;
    println!("a one-second job with a warm cache: {:.1} s in all", start.elapsed().as_secs_f32());

    let done = AtomicBool::new(false);
    let (same, slower) = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(2, usize::from) {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let results = (judge(bench, "", "1"), judge(bench, "-DSLOWER", "2"));
        done.store(true, Ordering::Relaxed);
        results
    });
    let alarms = same?.iter().filter(|run| run.failed).count();
    let caught = slower?.iter().filter(|run| run.failed && run.first == "parse").count();
    println!("the same build, --fail-above 1: {alarms} alarms in {RUNS} runs");
    println!("3% slower, --fail-above 2: {caught} of {RUNS} failed with `parse` listed first");
    ensure!(alarms == 0 && caught == RUNS, "the gate is not exact");
    Ok(())
}

struct Verdict {
    failed: bool,
    first: Value,
}

fn judge(bench: &Bench, flags: &str, limit: &str) -> Result<Vec<Verdict>> {
    let once = |_| {
        record(bench, flags, "new.rec")?;
        let arguments = ["diff", "base.rec", "new.rec", "--json", "--fail-above", limit];
        let output = bench.stackwire()?.args(arguments).output()?;
        ensure!(matches!(output.status.code(), Some(0 | 3)), "diff failed: {output:?}");
        let diff: Value = serde_json::from_slice(&output.stdout)?;
        let event = &diff["events"][0];
        println!("  {flags:8} {}", event["total"]);
        Ok(Verdict {
            failed: !output.status.success(),
            first: event["functions"][0]["function"].clone(),
        })
    };
    (0..RUNS).map(once).collect()
}

fn record(bench: &Bench, flags: &str, output: &str) -> Result<()> {
    let app = Workload::new("gate.c").named("app").flags(flags).build(Arch::Arm)?;
    let mut stackwire = bench.stackwire()?;
    stackwire.args(["record", "qemu:vexpress-a9", "-o", output, "--push"]).arg(app);
    stackwire.args(["--", "./app"]).read().map(drop)
}
