//! A slot as a number, and how far a running total has come.

use stackwire_profile::recording::Wrap;
use stackwire_profile::text::{lossless, printable};
use stackwire_stream::readings::{MAX_TEXT, Reading};

/// A counter can be too large for a float to hold its last digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Whole(i128),
    Real(f64),
}

/// Why a track has no value.
#[derive(Debug, PartialEq)]
pub enum Fault {
    Unread(Reading),
    Reset,
    NeverCounted,
}

impl Value {
    pub fn of(reading: Option<&Reading>) -> Result<Self, Fault> {
        let value = match reading {
            Some(Reading::Number(number)) => Some(Self::Whole((*number as i64).into())),
            Some(Reading::Text(text)) => Self::parse(text),
            _ => None,
        };
        value.ok_or_else(|| Fault::Unread(reading.cloned().unwrap_or_default()))
    }

    /// Decimal, a fraction or hex, and perhaps a unit. Of several numbers, none is the one.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = (bytes.len() < MAX_TEXT).then(|| stackwire_text::decode(bytes))?;
        let text = text.trim_end_matches(['\0', '\n']);
        let (word, unit) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        if unit.contains(|c: char| c.is_ascii_digit()) {
            return None;
        }
        if let Some(hex) = word.strip_prefix("0x").or(word.strip_prefix("0X")) {
            return u64::from_str_radix(hex, 16).ok().map(|number| Self::Whole(number.into()));
        }
        let real = || word.parse().ok().filter(|it: &f64| it.is_finite()).map(Self::Real);
        word.parse::<u64>().ok().map(|number| Self::Whole(number.into())).or_else(real)
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    pub fn growth_since(self, old: Self, wrap: Wrap) -> Result<f64, Fault> {
        let growth = match (old, self, wrap) {
            (Self::Whole(old), Self::Whole(new), Wrap::Bits(bits)) => {
                (new - old).rem_euclid(1 << bits.min(64)) as f64
            }
            (Self::Whole(old), Self::Whole(new), Wrap::Unknown) if new < old => {
                // That holds for a driver which prints its counter as signed, too.
                let wrapped = |bits: u32| Some(new - old + (1 << bits)).filter(|it| *it >= 0);
                let is_near = |it: &i128| *it < 1 << 30;
                wrapped(32).or(wrapped(64)).filter(is_near).ok_or(Fault::Reset)? as f64
            }
            (Self::Whole(old), Self::Whole(new), _) => (new - old) as f64,
            _ => self.real() - old.real(),
        };
        if growth < 0.0 && wrap != Wrap::Never { Err(Fault::Reset) } else { Ok(growth) }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Reset => {
                "fell, as a running total does when it is reset or is narrower than 32 bits"
            }
            Self::NeverCounted => "got no turn on the PMU. Count fewer events at once",
            Self::Unread(Reading::Late) => "did not answer in time",
            Self::Unread(Reading::Text(text)) if text.is_empty() => "was empty",
            Self::Unread(Reading::Text(text)) => {
                return write!(
                    out,
                    "held \"{}\", which is not one number",
                    printable(&lossless(text))
                );
            }
            // These are Linux's numbers, which are not those of every host.
            Self::Unread(Reading::Failed(errno)) => match errno {
                1 | 13 => "may not be read by this user. Add --sudo",
                2 => "does not exist",
                5 | 110 | 121 => "cannot be read, since its device does not answer",
                6 | 19 => "is gone, or offline",
                11 | 16 | 61 => "was busy, or had no value",
                21 => "is a folder",
                25 => "is a device, which is never read as a file. Registers go through UIO",
                _ => return write!(out, "cannot be read (error {errno})"),
            },
            Self::Unread(_) => "no longer has its value",
        })
    }
}
