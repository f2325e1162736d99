//! What is read from a tracepoint's payload in the same way on the board and on the host.

/// What became of a thread that left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Preempted,
    Asleep,
    /// As in a wait for a disk.
    Uninterruptible,
    Gone,
}

impl Departure {
    /// From `prev_state`. The flag for preemption moves between kernels, but never into these bits.
    pub fn of(state: u32) -> Self {
        // Before Linux 4.14, these are the task's own flags.
        const PARKED: u32 = 0x200;
        const KILLABLE: u32 = 0x82;
        match state & 0xff {
            0 if state != PARKED => Self::Preempted,
            _ if state == 2 || state == KILLABLE => Self::Uninterruptible,
            bits if bits & 0x70 != 0 => Self::Gone,
            _ => Self::Asleep,
        }
    }
}

/// What a system call's arguments pointed at, by their numbers.
///
/// The agent appends to the kernel's fields a byte that is 1 for a 32-bit task on a 64-bit kernel.
/// `bytes` follow that: for each argument that it could read, its number, a 16-bit length and data.
pub fn pointees(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[argument, low, high], rest) = bytes.split_first_chunk()?;
        let data;
        (data, bytes) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((argument, data))
    })
}
