//! How far the board's wall clock is from this machine's.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use stackwire_profile::ClockOffset;
use stackwire_protocol::message::Request;

use crate::board::Device;

const ROUND_TRIPS: usize = 5;

/// The board read its clock at some time during the round trip, so the shortest one is the best.
pub fn offset(device: &Device) -> Result<Option<ClockOffset>> {
    let mut offsets = Vec::new();
    for _ in 0..ROUND_TRIPS {
        let (Ok(host), start) = (SystemTime::now().duration_since(UNIX_EPOCH), Instant::now())
        else {
            return Ok(None);
        };
        let board = device.agent.number(Request::WallClock)?;
        let half = start.elapsed() / 2;
        offsets.extend(board.map(|board| ClockOffset {
            board_ahead_ns: (board as i64).saturating_sub((host + half).as_nanos() as i64),
            error_ns: half.as_nanos() as u64,
        }));
    }
    Ok(offsets.into_iter().min_by_key(|offset| offset.error_ns))
}
