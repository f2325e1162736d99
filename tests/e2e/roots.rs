//! Waits are followed to their roots.

use crate::harness::*;

const CHAINS: usize = 200;

fn roots_are_found(spec: Spec, seed: u32) {
    let board = guest(spec);
    let (relay, host) = (board.install(&Workload::new("relay.c")), Host::on(&board));
    let _busy = board.kept_busy();
    let line = format!("record root@board --sched --marks -- {relay} {seed} {CHAINS}");
    let plans = host.typed(&line).success().stdout;
    std::fs::copy(host.path("stackwire.rec"), format!("/tmp/walk-{seed}.rec")).ok(); // TEMP
    std::fs::write(format!("/tmp/walk-{seed}.txt"), &plans).ok(); // TEMP
    let verdicts = judge_roots(&host, &plans);
    println!("{verdicts:?}");
    assert!(
        (verdicts.right + verdicts.right_with_doubt) * 100 >= CHAINS * 98 && verdicts.wrong == 0
    );
}

#[test]
#[ignore = "soak: it records 200 chains"]
fn random_chains_lead_to_their_planned_roots() {
    roots_are_found(Spec::a15().icount(), 1);
}

#[test]
#[ignore = "soak: it records 200 chains, on the host's clock"]
fn chains_on_two_cores_lead_to_their_planned_roots() {
    roots_are_found(Spec::a15(), 2);
}
