//! Whether samples are lost under heavy load, on two cores that run on the host's clock.

use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Bench;
use crate::lab::{Guest, Spec};
use crate::run::Run;

const RUNS: usize = 5;
const JOB: &str = "for i in $(seq 32); do timeout 10 sh -c 'while :; do :; done' & done; \
                   timeout 10 sh -c 'while :; do find /usr >/dev/null; done'; true";

/// The host must be idle: while it stalls one emulated core, the other's ring fills.
pub fn measure(bench: &Bench) -> Result<()> {
    let (guest, mut lost) = (Guest::boot(&Spec::a9())?, 0);
    for run in 1..=RUNS {
        let mut record = bench.stackwire_on(&guest)?;
        record
            .args(["record", "root@board", "-a", "--", "sh", "-c", JOB])
            .stdin(Stdio::null())
            .read()?;
        let info = bench.info("stackwire.rec")?;
        let count = |key: &str| info[key].as_u64().unwrap_or(u64::MAX);
        let whole = 100.0 * count("complete_stacks") as f64 / count("user_stacks") as f64;
        println!(
            "Run {run}: {} samples, {} lost, {whole:.1}% whole",
            count("samples"),
            count("lost")
        );
        lost = count("lost").saturating_add(lost);
    }
    ensure!(lost == 0, "{lost} samples were lost");
    Ok(())
}
