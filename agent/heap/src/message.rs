//! What the library and the agent say on their socket.

/// An image may ship one release's library, and meet another's agent.
pub const VERSION: u32 = 1;
/// The socket's abstract name is this and eight hex digits: of the number in [`VARIABLE`], or else the pid.
pub const SOCKET: &str = "stackwire-heap-";
pub const VARIABLE: &str = "STACKWIRE_HEAP";
/// The longest that the library waits for the agent.
pub const PATIENCE_S: u64 = 2;

pub const ALLOCATION: u64 = 0;
pub const MAPPING: u64 = 1;
/// With a size, of mapped memory.
pub const RELEASE: u64 = 2;

/// The agent's one message on each connection: the version, the interval and the stack's size.
pub type Greeting = [u32; 3];

/// A sample's registers follow, of 64 bits each and in perf's order, and then its stack.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Header {
    pub kind: u64,
    pub tid: u64,
    /// On the monotonic clock.
    pub time: u64,
    pub address: u64,
    pub size: u64,
    /// Those that could not be sent since the last message.
    pub lost_samples: u64,
    pub lost_releases: u64,
    pub registers: u64,
    /// A bit for each register that is true.
    pub known: u64,
}

impl Header {
    /// Also gives what follows it.
    pub fn read(message: &[u8]) -> Option<(Self, &[u8])> {
        let (head, rest) = message.split_first_chunk::<{ size_of::<Self>() }>()?;
        let words = head.as_chunks().0;
        let [kind, tid, time, address, size, lost_samples, lost_releases, registers, known] =
            core::array::from_fn(|index| u64::from_le_bytes(words[index]));
        let header =
            Self { kind, tid, time, address, size, lost_samples, lost_releases, registers, known };
        Some((header, rest))
    }
}
