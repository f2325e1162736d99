//! A sample that owns its bytes, so that it can pass from one thread to another.

use stackwire_stream::record::{Sample, UserState};

pub struct Parcel {
    /// Without any of the rest.
    pub head: Sample<'static>,
    chains: [Vec<u64>; 2],
    registers: Vec<u64>,
    pub payload: Vec<u8>,
    stack: Vec<u8>,
}

impl Parcel {
    pub fn new(sample: &Sample) -> Self {
        let user = sample.user.unwrap_or_default();
        let bare_user = sample.user.map(|it| UserState { registers: &[], stack: &[], ..it });
        Self {
            head: Sample {
                kernel_chain: &[],
                user_chain: &[],
                payload: &[],
                user: bare_user,
                ..*sample
            },
            chains: [sample.kernel_chain, sample.user_chain].map(Vec::from),
            registers: user.registers.into(),
            payload: sample.payload.into(),
            stack: user.stack.into(),
        }
    }

    pub fn get(&self) -> Sample<'_> {
        let Self { head, chains: [kernel_chain, user_chain], registers, payload, stack } = self;
        let user = head.user.map(|bare| UserState { registers, stack, ..bare });
        Sample { kernel_chain, user_chain, payload, user, ..*head }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 8 * self.registers.len() + self.payload.len() + self.stack.len()
    }
}
