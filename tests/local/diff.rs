//! Comparing many builds.

use std::fs;

use crate::harness::*;

#[test]
fn a_history_shows_a_drift_that_no_two_neighbours_do() {
    let host = Host::new();
    let names = Vec::from_iter((0..8).map(|build| format!("{build}.json")));
    for (name, build) in names.iter().zip(0..) {
        let events = serde_json::json!({"instructions": {"mean": 1000 + 5 * build + build % 2}});
        fs::write(host.path(name), serde_json::json!({"runs": 1, "events": events}).to_string())
            .unwrap();
    }
    host.typed(&format!("diff --history {}", names.join(" ")))
        .success()
        .prints("+3.5%*  ▁▂▃▄▅▆▇█  instructions");
    fs::copy(xtask::workspace().join("tests/recordings/version-1.rec"), host.path("a.rec"))
        .unwrap();
    let function = &host.typed("diff --history a.rec a.rec a.rec --json").success().json()["events"]
        [0]["functions"][0];
    assert!(
        items(&function["values"]).len() == 3 && function["drift_percent"] == 0.0,
        "{function}"
    );
}
