//! Waits are followed to their roots.

use crate::harness::*;

const CHAINS: usize = 200;

fn roots_are_found(spec: Spec, seed: u32) {
    // On the host's clock, a stalled guest can make a `fork` last longer than the planned root.
    let board = guest(spec.icount());
    let (relay, host) = (board.install(&Workload::new("relay.c")), Host::on(&board));
    let _busy = board.kept_busy();
    let line = format!("record root@board --sched --marks -- {relay} {seed} {CHAINS}");
    let plans = host.typed(&line).success().stdout;
    let verdicts = judge_roots(&host, &plans);
    println!("{verdicts:?}");
    assert!(
        (verdicts.right + verdicts.right_with_doubt) * 100 >= CHAINS * 98 && verdicts.wrong == 0
    );
}

#[test]
#[ignore = "soak: it records 200 chains"]
fn random_chains_lead_to_their_planned_roots() {
    roots_are_found(Spec::a15(), 1);
}

#[test]
#[ignore = "soak: it records 200 chains on each of two more kernels"]
fn chains_on_other_kernels_lead_to_their_planned_roots() {
    roots_are_found(Spec::aarch64(), 2);
    roots_are_found(Spec::no_macro(), 3);
}
