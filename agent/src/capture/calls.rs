//! Following the pointers among a system call's arguments, where that tells the truth.
//!
//! By the time we see a call, its process has moved on or is gone. Two kinds of memory still say
//! what they said then: the stack, which the kernel copied at the call, and mapped program files.

use stackwire_protocol::calls::{Calls, Target};
use stackwire_stream::record::{Loss, Sample, SideBand, SideBandKind};
use std::borrow::Cow;
use std::ffi::CStr;

use super::known::Known;
use crate::files;

const WORD: usize = size_of::<usize>();
const USUAL_TEXT: usize = 128;
const MAX_TEXT: usize = 4096;
const MAX_ADDRESS: usize = 128;

pub struct Reader {
    plan: Calls,
    known: Known,
    payload: Vec<u8>,
    /// For each call's number, where its pointers start in the plan.
    first_pointer: Vec<u16>,
}

impl Reader {
    pub fn new(plan: Calls) -> Self {
        let start = |call| plan.pointers.partition_point(|pointer| pointer.call < call) as u16;
        let first_pointer =
            (0..=plan.pointers.last().map_or(0, |last| last.call)).map(start).collect();
        Self { plan, known: Known::default(), payload: Vec::new(), first_pointer }
    }

    pub fn side_band(&mut self, side_band: &SideBand) {
        // After such a loss, a process may be running another program than we think.
        if matches!(side_band.kind, SideBandKind::Lost { what: Loss::Tracking, .. }) {
            self.known = Known::default();
        }
        self.known.apply(side_band.clone(), true);
    }

    /// The payload with what it reads added. None for a call of the link's own.
    pub fn apply<'a, 'b: 'a>(&'a mut self, sample: &mut Sample<'b>) -> Option<&'a [u8]> {
        let plan = &self.plan;
        if plan.link_pids.contains(&sample.pid) && sample.event < plan.event_count {
            return None;
        }
        if sample.event >= plan.entry_count {
            return Some(sample.payload);
        }
        let number_at = usize::from(plan.number_at);
        let own = sample.payload.get(..number_at + 7 * WORD)?;
        let narrow = WORD == 8 && sample.user.is_some_and(|user| !user.wide);
        let width = if narrow { 4 } else { WORD };
        let word = |index: usize| number(&own[number_at + index * WORD..][..width]);
        self.payload.clear();
        self.payload.extend_from_slice(own);
        self.payload.push(narrow.into());
        let call = word(0);
        let first =
            self.first_pointer.get(call as usize).map_or(plan.pointers.len(), |&at| at.into());
        for pointer in plan.pointers[first..].iter().take_while(|p| u64::from(p.call) == call) {
            let index = usize::from(pointer.argument) + 1;
            let read = |address, len| read(&self.known, sample, address, len);
            let address = |at, len: u64| {
                let len = (len as u32 as usize).min(MAX_ADDRESS);
                read(at, len).filter(|bytes| bytes.len() == len)
            };
            let bytes = match pointer.target {
                _ if pointer.narrow != narrow => None,
                // Most are short, and copying the longest each time would be most of the cost.
                Target::Text => text(read(word(index), USUAL_TEXT))
                    .or_else(|| text(read(word(index), MAX_TEXT))),
                Target::Address => address(word(index), word(index + 1)),
                Target::Message => address(word(index), width as u64 + 4)
                    .and_then(|head| address(number(&head[..width]), number(&head[width..]))),
            };
            if let Some(bytes) = bytes {
                self.payload.push(pointer.argument);
                self.payload.extend((bytes.len() as u16).to_le_bytes());
                self.payload.extend_from_slice(&bytes);
            }
        }
        sample.user.take_if(|user| !plan.keep_stacks || user.registers.len() <= 1);
        Some(&self.payload)
    }
}

fn text(bytes: Option<Cow<[u8]>>) -> Option<Cow<[u8]>> {
    Some(match bytes? {
        Cow::Borrowed(bytes) => CStr::from_bytes_until_nul(bytes).ok()?.to_bytes().into(),
        Cow::Owned(bytes) => CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes().to_vec().into(),
    })
}

/// A word of 4 or 8 bytes.
#[inline(always)]
fn number(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(wide) => u64::from_le_bytes(*wide),
        None => bytes.first_chunk().map_or(0, |narrow| u32::from_le_bytes(*narrow).into()),
    }
}

/// Up to `len` bytes.
fn read<'a>(known: &Known, sample: &Sample<'a>, address: u64, len: usize) -> Option<Cow<'a, [u8]>> {
    if let Some(user) = &sample.user
        && address.wrapping_sub(user.sp) < user.stack.len() as u64
    {
        let rest = &user.stack[(address - user.sp) as usize..];
        return Some(rest[..len.min(rest.len())].into());
    }
    let map = known.mapping(sample.pid, address)?;
    let len = (map.start + map.len - address).min(len as u64);
    files::read(map.file?, address - map.start + map.offset, len as usize).ok().map(Cow::Owned)
}
