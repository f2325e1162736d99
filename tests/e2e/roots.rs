//! Waits are followed to their roots.

use crate::harness::*;

const CHAINS: usize = 200;

/// Gives the percentage of right roots. None may be wrong without a stated doubt.
fn right_roots(spec: Spec, seed: u32) -> usize {
    // On the host's clock, a stalled guest can make a `fork` last longer than the planned root.
    let board = guest(spec.icount());
    let (relay, host) = (board.install(&Workload::new("relay.c")), Host::on(&board));
    let _busy = board.kept_busy();
    let line = format!("record root@board --sched --marks -- {relay} {seed} {CHAINS}");
    let verdicts = judge_roots(&host, &host.typed(&line).success().stdout);
    println!("{verdicts:?}");
    assert_eq!(verdicts.wrong, 0);
    (verdicts.right + verdicts.right_with_doubt) * 100 / CHAINS
}

#[test]
#[ignore = "soak: it records 200 chains"]
fn random_chains_lead_to_their_planned_roots() {
    assert!(right_roots(Spec::a15(), 1) >= 98);
}

#[test]
#[ignore = "soak: it records 200 chains"]
fn random_chains_lead_to_their_planned_roots_on_aarch64() {
    assert!(right_roots(Spec::aarch64(), 2) >= 98);
}

/// The sender of a packet is known only by the wake-up's kernel stack.
#[test]
#[ignore = "soak: it records 200 chains"]
fn random_chains_without_kernel_stacks_are_right_or_in_doubt() {
    assert!(right_roots(Spec::no_macro(), 3) >= 60);
}
