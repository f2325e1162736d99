//! What profiling costs the board, beside perf.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Bench;
use crate::lab::{AGENT_PIDS, Cable, Guest, Relay, Spec, Workload};
use crate::run::Run;

pub const SQLITE: &str = "sqlite3 :memory: '.read /w/load.sql'";

/// On one core that counts instructions, a job's elapsed time includes all that the kernel, the
/// profiler and the SSH server do meanwhile.
pub fn slowdown(bench: &Bench) -> Result<()> {
    let guest = Guest::reuse_or_boot(&Spec::a15().icount())?;
    guest.push(&Workload::new("timed.c").build(guest.arch)?)?;
    let nanoseconds = |output: String| {
        output.trim().parse::<f64>().with_context(|| format!("not a time: {output}"))
    };
    let job = &format!("/w/timed {SQLITE}");
    let alone = nanoseconds(guest.sh(job)?)?;
    let perf = |job: &str| {
        format!(
            "perf record -q -B -N -F 997 --call-graph dwarf,32768 -o /tmp/perf.data -- {job}; rm /tmp/perf.data"
        )
    };
    let perfs = nanoseconds(guest.sh(&perf(job))?)? / alone - 1.0;
    println!("The SQLite job alone: {:.0} million instructions", alone / 1e6);
    println!("perf, to tmpfs: {:.2}% slower", perfs * 100.0);
    println!("stackwire                slower  of perf's  samples  lost   whole  bytes each");
    let row = |name: &str, mut record: Command, target: &str, flags: &[&str]| -> Result<()> {
        record.env("STACKWIRE_SSH", guest.ssh_command());
        record.args(["record", target]).args(flags).args(["--", "sh", "-c", job]);
        let ours = nanoseconds(record.stdin(Stdio::null()).read()?)? / alone - 1.0;
        let info = bench.info("stackwire.rec")?;
        let count = |key: &str| info[key].as_f64().unwrap_or(f64::NAN);
        println!(
            "  {name:22} {:5.2}% {:10.2} {:8} {:5} {:6.1}% {:11.0}",
            ours * 100.0,
            ours / perfs,
            count("samples"),
            count("lost"),
            100.0 * count("complete_stacks") / count("user_stacks"),
            count("wire_bytes") / count("samples")
        );
        Ok(())
    };
    row("SSH, first run", bench.first_run()?, "root@board", &[])?;
    row("SSH, second run", bench.stackwire()?, "root@board", &[])?;
    row("SSH, --hold", bench.first_run()?, "root@board", &["--hold"])?;
    // Batches wait for a second, so only a longer job shows all that the link costs.
    let repeated = format!("/w/timed sh -c \"for i in $(seq 10 | xargs); do {SQLITE}; done\"");
    let long = |output: String| Ok::<_, anyhow::Error>(nanoseconds(output)? / 10.0 / alone - 1.0);
    let base = long(guest.sh(&repeated)?)?;
    let long_perfs = long(guest.sh(&perf(&repeated))?)? - base;
    let mut record = bench.stackwire_on(&guest)?;
    let ours =
        long(record.args(["record", "root@board", "--", "sh", "-c", &repeated]).read()?)? - base;
    println!("  {:22} {:5.2}% {:10.2}", "SSH, ten times as long", ours * 100.0, ours / long_perfs);
    let relay = Relay::start(&guest.console_socket(), Cable::default())?;
    // Fetching follows the job, so it cannot change these figures, and it would take minutes.
    let sysroot = format!("--sysroot={}", guest.sysroot()?.display());
    row("console, --sysroot", bench.first_run()?, &relay.target(), &[&sysroot])?;
    println!("The target over SSH is 0.5 of perf's.");
    Ok(())
}

/// The agent's memory early and late in a recording, and the wait for the summary after it.
pub fn memory(bench: &Bench) -> Result<()> {
    let guest = Guest::reuse_or_boot(&Spec::a9())?;
    for (flags, seconds, target) in [(&["--memory", "2M"][..], 10, 2), (&[], 60, 16)] {
        let job = format!(
            "echo begun; timeout {seconds} sh -c \"while :; do sqlite3 :memory: '.read /w/load.sql'; done\" >/dev/null 2>&1; echo over"
        );
        let mut command = bench.stackwire_on(&guest)?;
        command.args(["record", "root@board"]).args(flags).args(["--", "sh", "-c", &job]);
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("stdout is piped")?).lines();
        lines.next().context("the job did not start")??;
        let begun = Instant::now();
        let at = |tenths: u32| {
            std::thread::sleep(
                (Duration::from_secs(seconds) * tenths / 10).saturating_sub(begun.elapsed()),
            );
            agent_mebibytes(&guest)
        };
        let (early, late) = (at(2)?, at(8)?);
        lines.next().context("the job did not end")??;
        let over = Instant::now();
        ensure!(child.wait()?.success(), "the recording failed");
        let wait = over.elapsed().as_secs_f64();
        let info = bench.info("stackwire.rec")?;
        println!(
            "Flags {flags:?}, {seconds} s: {} samples, {} lost",
            info["samples"], info["lost"]
        );
        println!(
            "  The agent on two cores: {early:.2} MiB early, {late:.2} MiB late (target: {target})"
        );
        println!("  From the command's end to the summary: {wait:.2} s (target: 5)");
    }
    Ok(())
}

/// The rings in full, the private memory of both processes, and the executable.
fn agent_mebibytes(guest: &Guest) -> Result<f64> {
    let listing = guest.sh(&format!("for pid in {AGENT_PIDS}; do grep -h 'RssAnon\\|perf_event' /proc/$pid/status /proc/$pid/maps; done; \
                            echo RssAnon: $(du -k $(readlink /proc/$pid/exe))"))?;
    let bytes = |line: &str| -> Option<u64> {
        if let Some(rest) = line.strip_prefix("RssAnon:") {
            return Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10);
        }
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    let total = listing
        .lines()
        .map(bytes)
        .sum::<Option<u64>>()
        .with_context(|| format!("cannot add up:\n{listing}"))?;
    Ok(total as f64 / f64::from(1 << 20))
}
