//! Following the pointers among a system call's arguments, where that tells the truth.
//!
//! By the time we see a call, its process has moved on or is gone. Two kinds of memory still say
//! what they said then: the stack, which the kernel copied at the call, and mapped program files.

use std::ffi::CStr;
use std::sync::Mutex;

use stackwire_protocol::calls::{Calls, Target};
use stackwire_stream::record::{Loss, Sample, SideBand, SideBandKind};

use crate::capture::errands::{Errands, Found};
use crate::capture::known::Known;
use crate::capture::parcel::Parcel;
use crate::capture::source::{Opened, Origin, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::capture::tracking;
use crate::extras::wanted::wanted;
use crate::failure::lock;
use crate::files;

const WORD: usize = size_of::<usize>();
const USUAL_TEXT: usize = 128;
const MAX_TEXT: usize = 4096;
const MAX_ADDRESS: usize = 128;

/// None unless calls are traced. Only errands touch it.
static KNOWN: Mutex<Option<Known>> = Mutex::new(None);

/// What an argument points to.
#[derive(Clone, Copy)]
struct Pointee {
    argument: u8,
    address: u64,
    /// None for text.
    len: Option<usize>,
}

struct Reader {
    plan: &'static Calls,
    payload: Vec<u8>,
    /// For each call's number, where its pointers start in the plan.
    first_pointer: Vec<u16>,
}

pub fn open(_: &mut Setup) -> Opened {
    let Some(plan) = &wanted().calls else { return Ok(None) };
    let start = |call| plan.pointers.partition_point(|pointer| pointer.call < call) as u16;
    let first_pointer = (0..=plan.pointers.last().map_or(0, |last| last.call)).map(start).collect();
    *lock(&KNOWN) = Some(Known::default());
    tracking::follow_with(follow);
    opened(Reader { plan, payload: Vec::new(), first_pointer })
}

impl Source for Reader {
    /// It writes the sample itself, so that one which is shed costs no reading.
    fn see_sample(&mut self, sample: &mut Sample, _: Origin, stream: &mut Stream) -> bool {
        if stream.admits(sample) {
            let files = Some(&mut stream.files).filter(|it| it.backlog() < stream.queue_bytes / 2);
            if let Some(payload) = self.apply(sample, files) {
                stream.write_sample(&Sample { payload, ..*sample });
            }
        }
        false
    }
}

impl Reader {
    /// The payload with what it reads added. None for a call of the link's own, and for one that
    /// is left to an errand because it may point into a file.
    fn apply<'a, 'b: 'a>(
        &'a mut self,
        sample: &mut Sample<'b>,
        files: Option<&mut Errands>,
    ) -> Option<&'a [u8]> {
        let plan = self.plan;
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
        let (sp, stack) = sample.user.map_or((0, &[][..]), |user| (user.sp, user.stack));
        let on_stack = |address: u64| stack.get(usize::try_from(address.checked_sub(sp)?).ok()?..);
        let mut elsewhere = Vec::new();
        for pointer in plan.pointers[first..].iter().take_while(|p| u64::from(p.call) == call) {
            let (argument, index) = (pointer.argument, usize::from(pointer.argument) + 1);
            let (address, len) = match pointer.target {
                _ if pointer.narrow != narrow => continue,
                Target::Text => (word(index), None),
                Target::Address => (word(index), Some(word(index + 1))),
                Target::Message => match on_stack(word(index)).and_then(|it| it.get(..width + 4)) {
                    Some(head) => (number(&head[..width]), Some(number(&head[width..]))),
                    None => continue,
                },
            };
            let len = len.map(|len| (len as u32 as usize).min(MAX_ADDRESS));
            let pointee = Pointee { argument, address, len };
            match on_stack(address) {
                Some(bytes) => _ = pointee.append(bytes, &mut self.payload),
                None => elsewhere.extend((address != 0).then_some(pointee)),
            }
        }
        sample.user.take_if(|user| !plan.keep_stacks || user.registers.len() <= 1);
        let Some(files) = files.filter(|_| !elsewhere.is_empty()) else {
            return Some(&self.payload);
        };
        let mut parcel = Box::new(Parcel::new(&Sample { payload: &self.payload, ..*sample }));
        let bytes = parcel.bytes();
        let errand = move |found: &mut Vec<Found>| {
            elsewhere
                .iter()
                .for_each(|it| _ = it.read_from_file(parcel.head.pid, &mut parcel.payload));
            found.push(Found::Sample(parcel));
        };
        files.add(bytes, Box::new(errand));
        None
    }
}

fn follow(side_band: &SideBand) {
    let Some(known) = &mut *lock(&KNOWN) else { return };
    // After such a loss, a process may be running another program than we think.
    if matches!(side_band.kind, SideBandKind::Lost { what: Loss::Tracking, .. }) {
        *known = Known::default();
    }
    known.apply(side_band, true);
}

impl Pointee {
    /// `bytes` start at its address. None if it does not end within them.
    fn append(self, bytes: &[u8], payload: &mut Vec<u8>) -> Option<()> {
        let bytes = match self.len {
            Some(len) => bytes.get(..len)?,
            None => {
                CStr::from_bytes_until_nul(&bytes[..bytes.len().min(MAX_TEXT)]).ok()?.to_bytes()
            }
        };
        payload.push(self.argument);
        payload.extend((bytes.len() as u16).to_le_bytes());
        payload.extend_from_slice(bytes);
        Some(())
    }

    fn read_from_file(self, pid: u32, payload: &mut Vec<u8>) -> Option<()> {
        let known = lock(&KNOWN);
        let map = known.as_ref()?.mapping(pid, self.address)?;
        let (file, at) = (map.file?, self.address - map.start);
        // Most texts are short, and copying the longest each time would be most of the cost.
        [USUAL_TEXT, MAX_TEXT].into_iter().find_map(|len| {
            let len = (map.len - at).min(len as u64) as usize;
            self.append(&files::read(file, map.offset + at, len).ok()?, payload)
        })
    }
}

/// A word of 4 or 8 bytes.
#[inline(always)]
fn number(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(wide) => u64::from_le_bytes(*wide),
        None => bytes.first_chunk().map_or(0, |narrow| u32::from_le_bytes(*narrow).into()),
    }
}
