//! The web page's size and speed, in Chromium.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Bench;
use crate::run::Run;
use crate::{viewers, workspace};

const OPENINGS: usize = 3;

pub fn measure(bench: &Bench) -> Result<()> {
    let small = workspace().join("tests/recordings/version-2-boot.rec");
    show(bench, "A boot", &small)?;
    // Repeated samples would compress too well, so this records a real million on the host.
    let job = r#"for i in 1 2; do while "$0" explain "$1" && "$0" script "$1"; do :; done >/dev/null 2>&1 & done; wait"#;
    let mut record = bench.stackwire()?;
    let program = record.get_program().to_owned();
    record.args(["record", "local", "-ecpu-clock", "-c40000", "--stack-size=16K", "--memory=1G"]);
    record.args(["--duration=34", "--", "sh", "-c", job]).arg(program).arg(small).read()?;
    show(bench, "stackwire itself", &bench.folder().join("stackwire.rec"))?;
    println!(
        "Targets: 0.7 MB for a small recording. For a million samples 3 MB, 1,000 ms and 100 ms."
    );
    Ok(())
}

fn show(bench: &Bench, name: &str, recording: &Path) -> Result<()> {
    let (page, mut export) = (bench.folder().join("page.html"), bench.stackwire()?);
    let start = std::time::Instant::now();
    export.args(["export", "-o"]).arg(&page).arg(recording).read()?;
    let exported = start.elapsed().as_secs_f64();
    let runs = (0..OPENINGS).map(|_| Ok(viewers::browse("speed", &page)?.parse()?));
    let runs: Vec<Value> = runs.collect::<Result<_>>()?;
    let [opening, changes, wholes] = ["opening", "changes", "wholes"].map(|key| {
        let times = runs
            .iter()
            .flat_map(|run| run[key].as_array().map_or(std::slice::from_ref(&run[key]), |it| it));
        let mut times = Vec::from_iter(times.filter_map(Value::as_f64));
        times.sort_by(f64::total_cmp);
        format!("{:.0} ms (at most {:.0})", times[times.len() / 2], times[times.len() - 1])
    });
    println!(
        "{name}, {} samples: exported in {exported:.1} s, {:.2} MB, open in {opening}\n  \
         A change of range is on screen in {changes}, and in every panel in {wholes}",
        runs[0]["samples"].as_str().context("the page has a count")?,
        page.metadata()?.len() as f64 / 1e6,
    );
    Ok(())
}
