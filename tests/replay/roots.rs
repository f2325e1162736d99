//! Waits are followed to their roots.

use crate::harness::*;
use crate::streams::*;

#[test]
fn chains_lead_to_their_planned_roots_in_every_reader() {
    let host = stream("relay", Spec::a15(), Workload::new("relay.c"), "--marks --sched -- 7 3");
    let plans = host.read("printed");
    let verdicts = judge_roots(&host, &plans);
    assert_eq!((verdicts.right + verdicts.right_with_doubt, verdicts.whole), (3, 3));
    snapshot_readers("relay", &host, &["spans", "sched -n2"]);
    let spans = host.json(&["spans", "--json"]);
    for plan in plans.lines() {
        let [name, root, ..] = Vec::from_iter(plan.split(' '))[..] else { panic!("{plan}") };
        let report = host.json(&["report", "--json", "--during", name, "--critical-path"]);
        let length = &item(&spans["slowest"], "name", name)["duration_ns"];
        assert_eq!(&report["events"][0]["weight"], length);
        host.run(&["report", "--during", name, "--critical-path"]).success().prints(root);
    }
    host.typed("report --critical-path").exits(2).says("--during");
}
