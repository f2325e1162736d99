//! From time in a recording to the board's wall clock.

/// Readings of the board's wall clock, taken throughout the recording.
#[derive(Default)]
pub struct WallClock {
    /// Pairs of an offset into the recording and the Unix time then, in nanoseconds, by offset.
    pub readings: Vec<(u64, i64)>,
}

impl WallClock {
    /// Unix time by the board's clock, if the recording knows it.
    pub fn unix_ns(&self, offset_ns: u64) -> Option<i64> {
        let after = self.readings.partition_point(|&(offset, _)| offset <= offset_ns);
        let &(offset, unix) = self.readings.get(after.saturating_sub(1))?;
        Some(unix.saturating_add(offset_ns.wrapping_sub(offset) as i64))
    }
}
