//! This machine as the board.

use anyhow::Result;

use super::child::PipedShell;
use super::{Connection, TargetArgs};

pub fn connect(args: &TargetArgs) -> Result<Connection> {
    PipedShell::spawn("sh", &[])?.start_agent(args)
}
