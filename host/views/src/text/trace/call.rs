//! One system call, with its arguments and its result in words.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Serialize, Serializer};
use stackwire_profile::syscalls::{self, Abi};
use stackwire_profile::text::{lossless, printable};
use stackwire_profile::{Profile, Sample, StackId, units};
use stackwire_stream::pointees;

use crate::json::Hex;

const AT_FDCWD: i64 = -100;
const MAX_ERRNO: i64 = 4095;

pub struct Call {
    pub entry: Sample,
    abi: Abi,
    number: u32,
    registers: [u64; 6],
    /// Where the arguments that the agent read begin in the entry's payload.
    pointees_at: usize,
    /// The time and the result. None if it has not returned, or its return was lost.
    exit: Option<(u64, i64)>,
}

#[derive(Debug, PartialEq)]
enum Argument {
    Number(i64),
    Hex(u64),
    Mode(u64),
    CurrentFolder,
    Path(String),
    Address(String),
    /// The address in a `msghdr`.
    Message(String),
}

impl Serialize for Argument {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Number(number) => number.serialize(to),
            Self::Hex(word) => Hex(*word).serialize(to),
            Self::Mode(mode) => mode.serialize(to),
            Self::CurrentFolder => AT_FDCWD.serialize(to),
            Self::Path(text) | Self::Address(text) | Self::Message(text) => text.serialize(to),
        }
    }
}

/// What a call has in place of a tracepoint's fields. They are streamed, and sorted as those are.
#[derive(Serialize)]
struct Fields {
    args: Vec<Argument>,
    duration_ns: Option<u64>,
    errno: Option<&'static str>,
    name: Cow<'static, str>,
    number: u32,
    result: Option<i64>,
}

impl Call {
    pub fn new(profile: &Profile, entry: &Sample) -> Option<Self> {
        let (format, payload) = (profile.event(entry).format.as_ref()?, profile.payload(entry));
        let field = format.field("args")?;
        let bytes = field.bytes(payload).filter(|bytes| [24, 48].contains(&bytes.len()))?;
        let end = field.fixed_offset()? + bytes.len();
        let abi = Abi::new(profile.metadata.arch.known()?, payload.get(end) == Some(&1));
        let mut words = bytes.chunks(bytes.len() / 6).map(|word| {
            let own = if abi.is_wide() { word } else { &word[..4] };
            own.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        });
        Some(Self {
            // At a call's entry, the kernel's stack holds nothing but the way to the tracepoint.
            entry: Sample { kernel_stack: StackId::EMPTY, ..*entry },
            abi,
            number: format.field("id")?.number(payload)? as u32,
            registers: std::array::from_fn(|_| words.next().unwrap_or(0)),
            pointees_at: end + 1,
            exit: None,
        })
    }

    /// Across a gap, the exit may be that of a later call.
    pub fn ended_by(self, profile: &Profile, exit: &Sample) -> Self {
        let (from, to) = (self.entry.offset_ns, exit.offset_ns);
        let is_sure = profile.gaps.iter().all(|gap| gap.to_ns < from || gap.from_ns > to);
        let field = profile.event(exit).format.as_ref().and_then(|format| format.field("ret"));
        let result = field.and_then(|field| field.number(profile.payload(exit))).map(|result| {
            let signed = self.signed(result as u64);
            let is_signed = self.abi.is_wide() || (-MAX_ERRNO..0).contains(&signed);
            if is_signed { signed } else { (result as u32).into() }
        });
        Self { exit: result.filter(|_| is_sure).map(|result| (to, result)), ..self }
    }

    fn signed(&self, word: u64) -> i64 {
        if self.abi.is_wide() { word as i64 } else { (word as i32).into() }
    }

    pub fn known_name(&self) -> Option<&'static str> {
        self.abi.name_of(self.number)
    }

    pub fn name(&self) -> Cow<'static, str> {
        self.known_name().map_or_else(|| format!("syscall_{}", self.number).into(), Cow::from)
    }

    pub fn never_returns(&self) -> bool {
        matches!(self.known_name(), Some("exit" | "exit_group"))
    }

    pub fn duration_ns(&self) -> Option<u64> {
        self.exit.map(|(time, _)| time.saturating_sub(self.entry.offset_ns))
    }

    pub fn errno(&self) -> Option<i32> {
        self.exit.filter(|exit| (-MAX_ERRNO..0).contains(&exit.1)).map(|exit| -exit.1 as i32)
    }

    fn arguments(&self, payload: &[u8]) -> Vec<Argument> {
        let read = payload.get(self.pointees_at..).unwrap_or_default();
        let mut registers = self.registers.into_iter().zip(0u8..);
        let argument = |letter| {
            let (mut word, index) = registers.next()?;
            if letter == 'q' && !self.abi.is_wide() {
                // On ARM, the two halves start at an even register.
                if self.abi == Abi::Arm && index % 2 == 1 {
                    word = registers.next()?.0;
                }
                word |= registers.next()?.0 << 32;
            }
            let pointee = pointees(read).find(|(of, _)| *of == index).map(|(_, bytes)| bytes);
            Some(match (letter, pointee, pointee.and_then(socket_address)) {
                ('f', ..) if i64::from(word as i32) == AT_FDCWD => Argument::CurrentFolder,
                ('d' | 'f', ..) => Argument::Number((word as i32).into()),
                ('l', ..) => Argument::Number(self.signed(word)),
                ('u' | 'q', ..) => Argument::Number(word as i64),
                ('o', ..) => Argument::Mode(word & 0xffff),
                ('s', Some(bytes), _) => Argument::Path(lossless(bytes)),
                ('a', _, Some(address)) => Argument::Address(address),
                ('m', _, Some(address)) => Argument::Message(address),
                _ => Argument::Hex(word),
            })
        };
        syscalls::signature(&self.name()).chars().map_while(argument).collect()
    }

    pub fn fields(&self, profile: &Profile) -> impl Serialize {
        Fields {
            args: self.arguments(profile.payload(&self.entry)),
            duration_ns: self.duration_ns(),
            errno: self.errno().and_then(syscalls::errno).map(|(name, _)| name),
            name: self.name(),
            number: self.number,
            result: self.exit.map(|(_, result)| result),
        }
    }

    pub fn text(&self, profile: &Profile) -> String {
        let arguments = self.arguments(profile.payload(&self.entry)).into_iter();
        let arguments = arguments.map(|argument| match argument {
            Argument::Number(number) => number.to_string(),
            Argument::Hex(0) | Argument::Mode(0) => "0".into(),
            Argument::Hex(word) => format!("{word:#x}"),
            Argument::Mode(mode) => format!("0{mode:o}"),
            Argument::CurrentFolder => "AT_FDCWD".into(),
            Argument::Path(path) => format!("\"{}\"", printable(&path).replace('"', "\\\"")),
            Argument::Address(address) => format!("{{{}}}", printable(&address)),
            Argument::Message(address) => format!("{{to {}}}", printable(&address)),
        });
        let (name, arguments) = (self.name(), arguments.collect::<Vec<_>>().join(", "));
        let result = match (self.exit, self.errno().and_then(syscalls::errno)) {
            (None, _) => "?".into(),
            (_, Some((errno, meaning))) => format!("-1 {errno} ({meaning})"),
            (Some((_, address @ 0..)), _) if syscalls::returns_address(&name) => {
                format!("{address:#x}")
            }
            (Some((_, result)), _) => result.to_string(),
        };
        let duration = self.duration_ns().map(|time| format!(" <{}>", units::duration(time)));
        format!("{name}({arguments}) = {result}{}", duration.unwrap_or_default())
    }
}

fn socket_address(bytes: &[u8]) -> Option<String> {
    let (&family, rest) = bytes.split_first_chunk()?;
    let port = || rest.first_chunk().map(|&port| u16::from_be_bytes(port));
    Some(match u16::from_le_bytes(family) {
        1 => match rest {
            [0, name @ ..] => format!("unix:@{}", lossless(name)),
            _ => format!("unix:{}", lossless(rest.split(|&byte| byte == 0).next()?)),
        },
        2 => SocketAddr::from((Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?), port()?))
            .to_string(),
        10 => SocketAddr::from((Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?), port()?))
            .to_string(),
        16 => "netlink".into(),
        17 => format!("packet:if{}", u32::from_le_bytes(*rest.get(2..)?.first_chunk()?)),
        family => format!("family {family}"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use stackwire_profile::examples::Builder;

    use super::*;

    fn arguments(number: u32, registers: [u64; 6], read: &[u8]) -> Vec<Argument> {
        let entry = *Builder::new().add("", 1).last();
        Call { entry, abi: Abi::Arm, number, registers, pointees_at: 0, exit: None }.arguments(read)
    }

    #[test]
    fn a_64_bit_offset_on_arm_skips_the_odd_register() {
        let pread64 = arguments(180, [3, 0x1000, 8, 77, 5, 1], &[]);
        assert_eq!(pread64[3], Argument::Number((1 << 32) + 5));
    }

    #[test]
    fn a_path_that_was_not_read_stays_a_pointer() {
        let rename = arguments(38, [0x10, 0x20, 0, 0, 0, 0], b"\x01\x02\x00to");
        assert_eq!(rename, [Argument::Hex(0x10), Argument::Path("to".into())]);
    }

    #[test]
    fn socket_addresses_read_as_people_write_them() {
        assert_eq!(socket_address(b"\x02\0\0\x35\x0a\0\x02\x03").unwrap(), "10.0.2.3:53");
        assert_eq!(socket_address(b"\x01\0/dev/log\0junk").unwrap(), "unix:/dev/log");
        let loopback = [&[10, 0, 0, 80][..], &[0; 19], &[1]].concat();
        assert_eq!(socket_address(&loopback).unwrap(), "[::1]:80");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn any_call_has_at_most_six_arguments(number in 0..460u32, registers: [u64; 6], read in prop::collection::vec(0..18u8, 0..40)) {
            prop_assert!(arguments(number, registers, &read).len() <= 6);
        }
    }
}
