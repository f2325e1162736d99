//! What the test programs share. A failure here panics with what is needed to understand it.
//!
//! ```ignore
//! let board = guest(Spec::zynq());
//! let chain = board.install(&Workload::new("chain.c"));
//! let host = Host::on(&board);
//! host.run(&["record", "root@board", "--", &chain, "1"]).success();
//! assert_known_chains(&host.script());
//! ```

mod annotation;
mod binaries;
mod crashes;
mod frames;
mod guests;
mod host;
mod json;
mod lean;
mod ledger;
mod roots;
pub mod sql;
mod stacks;
pub mod strace;
mod waits;
mod xruns;

pub use annotation::annotate_hottest;
pub use binaries::copy_without_tables;
pub use crashes::{
    CRASHES, assert_all_crashes_explained, assert_explained, crashing_script, debians_arm,
};
pub use frames::assert_chains_of_frames_c;
pub use guests::{Lease, guest, private_guest};
pub use host::{Background, Host, Outcome, failure_on};
pub use json::{
    Frame, Info, Sample, assert_near, figure, item, items, json_lines, numbers, own_cost, points,
    track_total,
};
pub use lean::chains_that_lean_changes;
pub use ledger::{Balance, assert_named_amounts, balances, held};
pub use roots::judge_roots;
pub use stacks::{assert_chain, assert_known_chains, assert_whole, user_samples, within};
pub use waits::{
    PLANTED_FAULTS, assert_planted_faults_come_first, assert_true_stacks_for_waits, functions_of,
    switches,
};
pub use xruns::xruns_after_stalls;
pub use xtask::lab::*;
pub use xtask::run::Run;

use std::time::{Duration, Instant};

/// How long anything may take before it counts as a hang. Machines can be very busy.
pub const PATIENCE: Duration = Duration::from_secs(400);

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
