//! `--trigger-xrun`.

use crate::harness::*;
use crate::streams::*;

/// The thread `audio` has two underruns, while `scanner` spins in `scan_library`.
pub fn underruns() -> Host {
    let spec = Spec::a15().icount();
    let board = || private_guest(spec.clone());
    replayed_on("underruns", board, |studio| {
        sound::add_card(&studio.board, &spec.kernel).unwrap();
        let program = studio.install(Workload::new("underrun.c"));
        studio.keep_source("underrun.c");
        studio.record(&format!("--trigger-xrun --keep 200ms -- {program} 2 play"));
    })
}

#[test]
fn each_underrun_is_counted_once_and_dates_from_before_its_cause() {
    let host = underruns();
    let xruns = xruns_after_stalls(&host);
    assert_eq!(host.read("printed"), format!("{} underruns\n", xruns.len()));
    let is_right = |text: &String| text.starts_with("audio (") && text.contains("an underrun");
    assert!(xruns.len() == 2 && xruns.iter().all(is_right), "{xruns:?}");
}
