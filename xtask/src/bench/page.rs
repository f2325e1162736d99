//! The web page's size and speed, in Chromium.

use std::path::Path;

use anyhow::{Context, Result};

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
    record.args(["--duration=28", "--", "sh", "-c", job]).arg(program).arg(small).read()?;
    show(bench, "stackwire itself", &bench.folder().join("stackwire.rec"))?;
    println!(
        "Targets: 0.7 MB for a small recording. For a million samples 3 MB, 1,000 ms and 100 ms."
    );
    Ok(())
}

fn show(bench: &Bench, name: &str, recording: &Path) -> Result<()> {
    let (page, start) = (bench.folder().join("page.html"), std::time::Instant::now());
    bench.stackwire()?.args(["export", "-o"]).arg(&page).arg(recording).read()?;
    let exported = start.elapsed().as_secs_f64();
    let (mut openings, mut changes, mut samples) = (Vec::new(), Vec::new(), String::new());
    for _ in 0..OPENINGS {
        let times: serde_json::Value = viewers::browse("speed", &page)?.parse()?;
        openings.extend(times["opening"].as_f64());
        changes
            .extend(times["changes"].as_array().into_iter().flatten().filter_map(|it| it.as_f64()));
        samples = times["samples"].as_str().context("the page has a count")?.into();
    }
    [&mut openings, &mut changes].into_iter().for_each(|times| times.sort_by(f64::total_cmp));
    println!(
        "{name}, {samples} samples: exported in {exported:.1} s, {:.2} MB, open in {:.0} ms; a change of range \
         takes {:.0} ms, and at most {:.0}",
        page.metadata()?.len() as f64 / 1e6,
        openings[OPENINGS / 2],
        changes[changes.len() / 2],
        changes[changes.len() - 1],
    );
    Ok(())
}
