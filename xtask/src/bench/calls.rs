//! What a timed call costs the program, on one core that counts instructions.

use anyhow::{Context, Result};

use super::Bench;
use super::instruments::number;
use crate::lab::{Guest, Spec, Workload};
use crate::run::Run;

/// Enough for the agent to empty its ring meanwhile, so that its share is in the figure.
const CALLS: u32 = 12_000;

fn each(output: &str) -> Result<f64> {
    number(
        output
            .lines()
            .find_map(|line| line.strip_prefix("each "))
            .context("the program gave no time")?,
    )
}

pub fn cost(bench: &Bench) -> Result<()> {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let guest = Guest::reuse_or_boot(&spec.icount())?;
        guest.add_packages(&["gdb-minimal"], &["usr/bin/gdb", "lib/*/*.so*", "usr/lib/*/*.so*"])?;
        let program =
            guest.push(&Workload::new("called.c").flags("-pthread").build(guest.arch)?)?;
        let alone = each(&guest.sh(&format!("{program} cost {CALLS}"))?)?;
        let gdb = format!(
            "gdb -q -batch -ex 'break *step' -ex 'ignore 1 999' -ex run --args {program} cost 200"
        );
        let gdbs = each(&guest.sh(&gdb)?)? - alone;
        println!(
            "{}: a breakpoint of gdb's, on the entry alone, adds {:.1} µs",
            guest.arch.debian(),
            gdbs / 1e3
        );
        for flags in ["record --time-calls step", "trace --calls step", "trace -g --calls step"] {
            let line =
                flags.replacen(' ', " root@board ", 1) + &format!(" -- {program} cost {CALLS}");
            let ours = each(&bench.stackwire_on(&guest)?.args(line.split(' ')).read()?)? - alone;
            println!(
                "  {flags:26} {:5.1} µs, which is {:.3} (target: 0.1)",
                ours / 1e3,
                ours / gdbs
            );
        }
    }
    Ok(())
}
