//! Where the C library enters the agent.

use nix::libc;

/// In place of Rust's start-up code, of which we need only this one line.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, expect(dead_code))]
extern "C" fn main() -> libc::c_int {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    crate::start()
}
