//! What the ptrace sampler costs a program, and whether it ever harms one.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::board::SQLITE;
use crate::lab::{AGENT_PIDS, Guest, Spec, Workload};
use crate::run::Run;

const KILLS: u64 = 100;

fn numbers(output: &str) -> Result<Vec<f64>> {
    let number = |word: &str| word.parse().with_context(|| format!("not numbers: {output}"));
    output.split_whitespace().map(number).collect()
}

fn record(bench: &Bench, guest: &Guest, sampler: &str, job: &str) -> Result<Vec<f64>> {
    let mut record = bench.stackwire_on(guest)?;
    record.args(["record", "root@board", "--sampler", sampler, "-F100", "--", "sh", "-c", job]);
    numbers(&record.stdin(Stdio::null()).read()?)
}

fn install(guest: &Guest, file: &str) -> Result<String> {
    guest.push(&Workload::new(file).build(guest.arch)?)
}

/// On one core that counts instructions, so the figures include the agent and its SSH server.
pub fn cost(bench: &Bench) -> Result<()> {
    println!("At 100 Hz              SQLite slower  whole   gaps  median  99th percentile");
    let guest = Guest::reuse_or_boot(&Spec::a15().icount())?;
    let job = format!("{} {SQLITE}", install(&guest, "timed.c")?);
    let pauses = install(&guest, "pauses.c")? + " 2";
    let alone = numbers(&guest.sh(&job)?)?[0];
    for sampler in ["perf", "ptrace"] {
        let slower = 100.0 * (record(bench, &guest, sampler, &job)?[0] / alone - 1.0);
        let info = bench.info("stackwire.rec")?;
        let count = |key: &str| info[key].as_f64().unwrap_or(f64::NAN);
        let whole = 100.0 * count("complete_stacks") / count("user_stacks");
        let gaps = record(bench, &guest, sampler, &pauses)?;
        let (count, median, high) = (gaps[0], gaps[1] / 1e3, gaps[2] / 1e3);
        println!(
            "  {sampler:20} {slower:12.2}% {whole:5.1}% {count:6} {median:4.0} us {high:4.0} us"
        );
    }
    println!("The targets for ptrace are 3% and 200 us.");
    agreement(bench, &guest)
}

/// How far each function's share of SQLite's time in user mode differs between the two samplers.
fn agreement(bench: &Bench, guest: &Guest) -> Result<()> {
    let job = format!("for i in $(seq 60); do {SQLITE}; done >/dev/null");
    let mut shares = BTreeMap::<_, [f64; 2]>::new();
    for (side, flag) in ["-ecpu-clock:u", "--sampler=ptrace"].into_iter().enumerate() {
        let mut record = bench.stackwire_on(guest)?;
        record
            .args(["record", "root@board", flag, "--", "sh", "-c", &job])
            .stdin(Stdio::null())
            .read()?;
        let report = bench.stackwire()?.args(["report", "--json", "-n0"]).read()?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        for function in report["events"][0]["functions"].as_array().context("no functions")? {
            for kind in ["self", "total"] {
                let share = function[kind]["percent"].as_f64().context("no share")?;
                shares.entry((function["function"].to_string(), kind)).or_default()[side] += share;
            }
        }
    }
    let worst = shares.values().map(|[perfs, ours]| (perfs - ours).abs()).fold(0.0, f64::max);
    let info = bench.info("stackwire.rec")?;
    println!(
        "Over 60 runs, {} of {} stacks are whole, and shares differ from perf's by {worst:.1} points at most.",
        info["complete_stacks"], info["user_stacks"]
    );
    Ok(())
}

pub fn harm(bench: &Bench) -> Result<()> {
    for (name, spec) in [("ARM926", Spec::arm926()), ("two Cortex-A53s", Spec::aarch64())] {
        let guest = Guest::reuse_or_boot(&spec)?;
        let counts = record(bench, &guest, "ptrace", &(install(&guest, "blocker.c")? + " 60"))?;
        let samples = &bench.info("stackwire.rec")?["samples"];
        println!("{name}: {} EINTRs in {} calls, with {samples} samples", counts[1], counts[0]);
    }
    kills(bench, &Guest::reuse_or_boot(&Spec::a9())?)
}

fn kills(bench: &Bench, guest: &Guest) -> Result<()> {
    let program = install(guest, "mixture.c")?;
    let pid = guest.sh(&format!("{program} 9999 >/dev/null 2>&1 & echo $!"))?.trim().to_owned();
    let threads = format!("/proc/{pid}/task/*/status");
    // Each thread must have left a CPU again, which a stopped one never does.
    let switches = format!("awk '/^vol/ {{ n = $2 }} /^nonvol/ {{ print n + $2 }}' {threads}");
    let mut unharmed = 0;
    for kill in 0..KILLS {
        let mut record = bench.later_run_on(guest)?;
        record.args(["record", "root@board", "--sampler=ptrace", "--no-fetch", "-p", &pid]);
        let mut running = record.stdin(Stdio::null()).stderr(Stdio::null()).spawn()?;
        guest.sh(&format!("until grep -q 'TracerPid:.[1-9]' {threads}; do :; done"))?;
        std::thread::sleep(Duration::from_micros(kill * 7919 % 50_000));
        // One of its processes can be gone before its turn.
        guest.sh(&format!("kill -9 {AGENT_PIDS} 2>/dev/null; true"))?;
        ensure!(!running.wait()?.success(), "the agent was not killed");
        let counts = numbers(&guest.sh(&format!("{switches}; sleep 0.3; {switches}"))?)?;
        let runs_on = counts.len() == 6 && (0..3).all(|thread| counts[thread + 3] > counts[thread]);
        unharmed += u64::from(runs_on);
    }
    guest.sh(&format!("kill {pid}"))?;
    println!("All threads ran on after {unharmed} of {KILLS} kills of the agent");
    Ok(())
}
