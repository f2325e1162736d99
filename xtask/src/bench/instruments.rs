//! What marks, tracks and a detached capture cost a job.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Bench;
use super::board::SQLITE;
use crate::lab::{Guest, Spec, Workload};
use crate::run::Run;

pub fn number(output: &str) -> Result<f64> {
    output.trim().parse().with_context(|| format!("not a number: {output}"))
}

/// Runs a line of the guest's shell under `record`, and gives what it printed.
pub fn recorded(bench: &Bench, guest: &Guest, flags: &[&str], job: &str) -> Result<String> {
    let mut record = bench.stackwire_on(guest)?;
    record
        .args(["record", "root@board"])
        .args(flags)
        .args(["--", "sh", "-c", job])
        .stdin(Stdio::null())
        .read()
}

fn collect(bench: &Bench, guest: &Guest) -> Result<String> {
    bench.stackwire_on(guest)?.args(["collect", "root@board"]).read()
}

/// On one core that counts instructions.
pub fn cost(bench: &Bench) -> Result<()> {
    let guest = Guest::reuse_or_boot(&Spec::a15().icount())?;
    let [timed, periodic] =
        ["timed.c", "periodic.c"].map(|file| guest.push(&Workload::new(file).build(guest.arch)?));
    let (periodic, sqlite) = (periodic?, format!("for i in 1 2 3 4 5; do {SQLITE}; done"));
    let idle = number(&guest.sh(&format!("{periodic} cost 1000000"))?)?;
    let busy = number(&recorded(bench, &guest, &["--marks"], &format!("{periodic} cost 50000"))?)?;
    println!(
        "A pair of marks: {idle} ns, and {busy} ns with the agent's share while recording. The targets are 20 and 10,000."
    );

    let job = format!("{} sh -c \"{sqlite}\"", timed?);
    let alone = number(&guest.sh(&job)?)?;
    println!("The SQLite job, five times over:  slower  bytes a second");
    let row = |name: &str, time: f64| -> Result<()> {
        let info = bench.info("stackwire.rec")?;
        let rate = info["wire_bytes"]
            .as_f64()
            .zip(info["duration_s"].as_f64())
            .map_or(0.0, |it| it.0 / it.1);
        println!("  {name:29} {:6.2}% {rate:15.0}", 100.0 * (time / alone - 1.0));
        Ok(())
    };
    for flags in [&[][..], &["--tracks", "all"], &["-F1"], &["-F1", "--tracks", "all"]] {
        row(
            &format!("record {}", flags.join(" ")),
            number(&recorded(bench, &guest, flags, &job)?)?,
        )?;
    }
    // The job waits for the link to be gone, and nothing else runs until it has ended.
    recorded(bench, &guest, &["--detach"], &format!("sleep 1; {job}; echo >/tmp/done"))?;
    guest.sh("until [ -e /tmp/done ]; do sleep 5; done; rm /tmp/done")?;
    row("record --detach", number(&collect(bench, &guest)?)?)
}

pub fn overnight(bench: &Bench) -> Result<()> {
    const MINUTES: u32 = 30;
    let guest = Guest::boot(&Spec::zynq())?;
    let job = format!("while :; do {SQLITE} >/dev/null; sleep 20; done");
    recorded(bench, &guest, &["--detach", "--max-size", "2M", "--tracks", "all"], &job)?;
    let look = "cd /tmp/stackwire-spool-0; du -sk . | cut -f1; awk '/VmRSS/ { print $2 }' /proc/$(cat owner)/status";
    let (mut largest, mut memory) = (0.0f64, Vec::new());
    for _ in 0..MINUTES * 6 {
        std::thread::sleep(Duration::from_secs(10));
        let figures = guest.sh(look)?.lines().map(number).collect::<Result<Vec<_>>>()?;
        largest = largest.max(figures[0]);
        memory.push(figures[1]);
    }
    let peaks = Vec::from_iter(memory.chunks(30).map(|it| it.iter().copied().fold(0.0, f64::max)));
    println!(
        "The spool took at most {largest} KiB of 2048. The agent's peak in each five minutes, in KiB: {peaks:?}"
    );
    collect(bench, &guest)?;
    let info = bench.info("stackwire.rec")?;
    println!(
        "{} samples were kept, {} of them whole, and {} let go",
        info["samples"], info["complete_stacks"], info["lost"]
    );
    Ok(())
}
