//! The kernel's records, taken apart. A record that is too short gives None.

use stackwire_protocol::attr::{Attr, sample};
use stackwire_stream::record::{MAX_REGISTERS, Sample, SideBandKind, UserState};

use crate::procfs::{Area, FileId};

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;

const MODE_MASK: u16 = 7;
const MODE_USER: u16 = 2;
const COMM_EXEC: u16 = 1 << 13;
const ABI_64: u64 = 2;
/// In a call chain, these say whose addresses follow.
const FIRST_MARKER: u64 = -4095i64 as u64;
const USER_MARKER: u64 = -512i64 as u64;
/// Every record but a sample ends in a thread, a time and an id.
const TRAILER_BYTES: usize = 24;

#[cfg(target_arch = "arm")]
const SP_AND_PC: (usize, usize) = (13, 15);
#[cfg(target_arch = "aarch64")]
const SP_AND_PC: (usize, usize) = (31, 32);
#[cfg(target_arch = "x86_64")]
const SP_AND_PC: (usize, usize) = (7, 8);
pub const STACK_POINTER: usize = SP_AND_PC.0;
pub const PROGRAM_COUNTER: usize = SP_AND_PC.1;

struct Fields<'a>(&'a [u8]);

// The agent is built for size, so what every sample passes through is inlined by hand.
impl<'a> Fields<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline(always)]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    #[inline(always)]
    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    #[inline(always)]
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let (field, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(field)
    }

    #[inline(always)]
    fn words(&mut self, count: usize) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(
            self.bytes(count.checked_mul(8)?)?
                .as_chunks()
                .0
                .iter()
                .map(|word| u64::from_ne_bytes(*word)),
        )
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// A record's type and its `misc` bits.
    #[inline(always)]
    fn header(&mut self) -> Option<(u32, u16)> {
        Some((self.u32()?, self.u32()? as u16))
    }
}

#[inline(always)]
pub fn time(record: &[u8]) -> Option<u64> {
    let at = if Fields(record).u32()? == SAMPLE { 24 } else { record.len().checked_sub(16)? };
    Fields(record.get(at..)?).u64()
}

/// None if the record is not a sample.
pub fn has_blank_registers(record: &[u8]) -> Option<bool> {
    let mut fields = Fields(record);
    let (kind, misc) = fields.header()?;
    (kind == SAMPLE).then_some(misc & MODE_MASK == MODE_USER && fields.u64()? == 0)
}

/// The kernel's id of its event, if the record is a sample. [`Scratch::sample`] reads the rest.
#[inline(always)]
pub fn sample_id(record: &[u8]) -> Option<u64> {
    (Fields(record).u32()? == SAMPLE).then_some(Fields(record.get(32..)?).u64()?)
}

/// The pid and tid, and the payload, of a sample that has nothing else but what all have.
pub fn plain_tracepoint(record: &[u8]) -> Option<([u32; 2], &[u8])> {
    let mut ids = Fields(record.get(16..).filter(|_| Fields(record).u32() == Some(SAMPLE))?);
    Some(([ids.u32()?, ids.u32()?], record.get(44..)?))
}

pub enum Parsed<'a> {
    Map(Area<'a>),
    Lost(u64),
    SideBand(SideBandKind),
}

pub fn record(record: &[u8]) -> Option<Parsed<'_>> {
    let mut fields = Fields(record);
    let (kind, misc) = fields.header()?;
    fields.0 = &fields.0[..fields.0.len().checked_sub(TRAILER_BYTES)?];
    Some(match kind {
        MMAP | MMAP2 => {
            let (pid, _tid) = (fields.u32()?, fields.u32()?);
            let (start, len, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
            let mut file_id = None;
            if kind == MMAP2 {
                file_id =
                    Some(FileId { device: (fields.u32()?, fields.u32()?), inode: fields.u64()? });
                let _generation_protection_and_flags = fields.bytes(16)?;
            }
            Parsed::Map(Area { pid, start, len, offset, file_id, path: fields.text() })
        }
        LOST => Parsed::Lost(fields.words(2)?.last()?),
        COMM => {
            let (pid, tid, exec) = (fields.u32()?, fields.u32()?, misc & COMM_EXEC != 0);
            Parsed::SideBand(SideBandKind::Comm {
                pid,
                tid,
                name: fields.text().to_vec().into(),
                exec,
            })
        }
        EXIT | FORK => {
            let (pid, parent_pid, tid, parent_tid) =
                (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
            Parsed::SideBand(match kind {
                EXIT => SideBandKind::Exit { pid, tid },
                _ => SideBandKind::Fork { pid, tid, parent_pid, parent_tid },
            })
        }
        THROTTLE => Parsed::SideBand(SideBandKind::Throttled),
        _ => return None,
    })
}

/// Room for the parts of a sample that may be misaligned in the ring.
#[derive(Default)]
pub struct Scratch {
    kernel_chain: Vec<u64>,
    user_chain: Vec<u64>,
    registers: Registers,
}

struct Registers([u64; MAX_REGISTERS]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Scratch {
    /// The sample's `cpu` and `event` are left for the caller.
    #[inline(always)]
    pub fn sample<'a>(&'a mut self, record: &'a [u8], attr: &Attr) -> Option<Sample<'a>> {
        let has = |part: u64| attr.sample_type & part != 0;
        let mut fields = Fields(record);
        let in_user = fields.header()?.1 & MODE_MASK == MODE_USER;
        let (ip, pid, tid, time, _id) =
            (fields.u64()?, fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
        let period = if has(sample::PERIOD) { fields.u64()? } else { attr.period };
        if has(sample::READ) {
            let _ = group(&mut fields)?;
        }
        self.kernel_chain.clear();
        self.user_chain.clear();
        if has(sample::CALL_CHAIN) {
            let (count, mut is_user) = (fields.u64()? as usize, false);
            for address in fields.words(count)? {
                match address {
                    FIRST_MARKER.. => is_user = address == USER_MARKER,
                    0 => {}
                    _ if is_user => self.user_chain.push(address),
                    _ => self.kernel_chain.push(address),
                }
            }
            if self.kernel_chain.is_empty() && !in_user && ip != 0 {
                self.kernel_chain.push(ip);
            }
        }
        let mut payload: &[u8] = &[];
        if has(sample::RAW) {
            let len = fields.u32()?;
            payload = fields.bytes(len as usize)?;
        }
        let abi = if has(sample::USER_REGISTERS) { fields.u64()? } else { 0 };
        let mut user = None;
        if abi != 0 {
            let dumped = fields.bytes(attr.user_registers.count_ones() as usize * 8)?.as_chunks().0;
            let registers = self.registers.0.get_mut(..dumped.len())?;
            for (register, bytes) in registers.iter_mut().zip(dumped) {
                *register = u64::from_ne_bytes(*bytes);
            }
            // A lone register is either the stack pointer, or asked for to learn the task's width.
            let sp_at = if attr.user_registers == 1 << STACK_POINTER { 0 } else { STACK_POINTER };
            let (wide, sp) = (abi == ABI_64, registers.get(sp_at).copied());
            let (stack, full) =
                if has(sample::USER_STACK) { stack_dump(&mut fields)? } else { (&[][..], true) };
            let stack = &stack[..stack.len() & if wide { !7 } else { !3 }];
            // Without `perf_arch_fetch_caller_regs`, the kernel passes zeros off as registers.
            let (registers, known) = (&*registers, attr.user_registers);
            user = (sp != Some(0)).then_some(UserState {
                wide,
                registers,
                known,
                sp: sp.unwrap_or(0),
                stack,
                full,
                lean: false,
            });
        } else if has(sample::CALL_CHAIN) && in_user && ip != 0 && self.user_chain.is_empty() {
            self.user_chain.push(ip);
        }
        let (kernel_chain, user_chain) = (&self.kernel_chain[..], &self.user_chain[..]);
        Some(Sample {
            time,
            pid,
            tid,
            cpu: 0,
            event: 0,
            period,
            kernel_chain,
            user_chain,
            payload,
            user,
        })
    }
}

/// Each event's count and id.
#[inline(always)]
fn group<'a>(fields: &mut Fields<'a>) -> Option<&'a [[u8; 16]]> {
    let (count, _times) = (fields.u64()? as usize, fields.bytes(16)?);
    Some(fields.bytes(count.checked_mul(16)?)?.as_chunks().0)
}

/// The same, of the others in the group of a sample that has [`sample::READ`].
#[inline(always)]
pub fn members<'a>(record: &'a [u8], attr: &Attr) -> &'a [[u8; 16]] {
    let at = if attr.sample_type & sample::PERIOD != 0 { 48 } else { 40 };
    let others = || group(&mut Fields(record.get(at..)?))?.get(1..);
    if attr.sample_type & sample::READ == 0 { &[] } else { others().unwrap_or_default() }
}

pub fn count_and_id(member: &[u8; 16]) -> [u64; 2] {
    let words = member.as_chunks().0;
    [u64::from_ne_bytes(words[0]), u64::from_ne_bytes(words[1])]
}

/// The part of the dump that the kernel filled, and whether that is all of it.
#[inline(always)]
fn stack_dump<'a>(fields: &mut Fields<'a>) -> Option<(&'a [u8], bool)> {
    let reserved = fields.u64()? as usize;
    if reserved == 0 {
        return Some((&[], false));
    }
    let (dump, filled) = (fields.bytes(reserved)?, fields.u64()? as usize);
    Some((dump.get(..filled)?, filled == reserved))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `perf_event.h` lays it out. A 64-bit field is two of `words`.
    fn of_kernel(kind: u32, misc: u16, words: &[u32], text: &[u8]) -> Vec<u8> {
        let mut bytes = [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &[0, 0]].concat();
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        [&bytes, text, &[0xee; TRAILER_BYTES]].concat()
    }

    fn side_band(bytes: &[u8]) -> Option<SideBandKind> {
        if let Parsed::SideBand(kind) = record(bytes)? { Some(kind) } else { None }
    }

    #[test]
    fn each_id_of_a_fork_an_exit_and_a_name_is_in_its_place() {
        let fork = SideBandKind::Fork { pid: 1, parent_pid: 2, tid: 3, parent_tid: 4 };
        assert_eq!(side_band(&of_kernel(FORK, 0, &[1, 2, 3, 4, 9, 9], b"")), Some(fork));
        let exit = SideBandKind::Exit { pid: 1, tid: 3 };
        assert_eq!(side_band(&of_kernel(EXIT, 0, &[1, 2, 3, 4, 9, 9], b"")), Some(exit));
        for (misc, exec) in [(0, false), (1 << 13, true)] {
            let name = SideBandKind::Comm { pid: 1, tid: 3, name: b"jackd".to_vec().into(), exec };
            assert_eq!(side_band(&of_kernel(COMM, misc, &[1, 3], b"jackd\0\0\0")), Some(name));
        }
        let lost = of_kernel(LOST, 0, &[7, 0, 42, 0], b"");
        assert!(matches!(record(&lost), Some(Parsed::Lost(42))));
    }

    #[test]
    fn both_forms_of_a_mapping_are_read_and_a_cut_one_is_not() {
        let place = [5, 6, 0x8000, 1, 0x2000, 0, 0x1000, 0];
        let identified = [&place[..], &[179, 2, 77, 0, 9, 9, 5, 2]].concat();
        let file = FileId { device: (179, 2), inode: 77 };
        for (kind, words, file_id) in [(MMAP, &place[..], None), (MMAP2, &identified, Some(file))] {
            let bytes = of_kernel(kind, 0, words, b"/bin/sh\0");
            let Some(Parsed::Map(area)) = record(&bytes) else { panic!("not a mapping") };
            assert_eq!((area.pid, area.start, area.len), (5, 0x1_0000_8000, 0x2000));
            assert!(area.offset == 0x1000 && area.path == b"/bin/sh" && area.file_id == file_id);
            assert!((0..bytes.len() - 8).all(|len| record(&bytes[..len]).is_none()));
        }
    }
}
