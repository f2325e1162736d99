//! What the end-to-end tests share. A failure here panics with what is needed to understand it.
//!
//! ```ignore
//! let board = guest(Spec::zynq());
//! let chain = board.install(&Workload::new("chain.c"));
//! let host = Host::on(&board);
//! host.run(&["record", "root@board", "--", &chain, "1"]).success();
//! assert!(host.info().whole_stacks() > 0.99);
//! ```

mod guests;
mod host;
mod json;

pub use guests::{Lease, guest, private_guest};
pub use host::{Background, Host, Outcome};
pub use json::{Frame, Info, Sample, assert_near, figure, item, items, json_lines};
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
